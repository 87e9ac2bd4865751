package itests

import (
	"encoding/json"
	"maps"
	"net/http"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
)

// lagsForKEDA makes the request of KEDA's scaler, and returns each consumer's messages that are
// pending and that await an ack, by the name of its stream.
func lagsForKEDA(t *testing.T, n *Node) map[string][2]int {
	code, body := httpGet(t, "http://"+n.HTTP+"/jsz?acc=%24G&config=true&consumers=true")
	if code != http.StatusOK {
		return nil
	}
	var page struct {
		Meta struct {
			Size int `json:"cluster_size"`
		} `json:"meta_cluster"`
		Accounts []struct {
			ID, Name string
			Streams  []struct {
				Name      string
				Consumers []struct {
					Cluster struct{ Leader string }
					Pending int `json:"num_pending"`
					Unacked int `json:"num_ack_pending"`
				} `json:"consumer_detail"`
			} `json:"stream_detail"`
		} `json:"account_details"`
	}
	require.NoError(t, json.Unmarshal([]byte(body), &page))
	require.Zero(t, page.Meta.Size, "KEDA would search for a leader")
	require.Len(t, page.Accounts, 1)
	require.Equal(t, []string{"$G", "$G"}, []string{page.Accounts[0].ID, page.Accounts[0].Name})
	lags := map[string][2]int{}
	for _, stream := range page.Accounts[0].Streams {
		require.Len(t, stream.Consumers, 1)
		// Without a leader, KEDA would go on using the last figures of a stream that is left out.
		require.NotEmpty(t, stream.Consumers[0].Cluster.Leader)
		lags[stream.Name] = [2]int{stream.Consumers[0].Pending, stream.Consumers[0].Unacked}
	}
	return lags
}

func TestJszGivesKEDAEveryLagThatIsKnown(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(3), Configure(func(c *broker.Config) { c.Replicas = 1 }))
	queues, want := c.QueuePerPartition(`{"ack_wait": "1h"}`), map[string][2]int{}
	for i, queue := range queues {
		c.Fill(queue, queue, i+2, 10)
		consumer, err := stockClient(t, c.Conn).Consumer(t.Context(), queue, "default")
		require.NoError(t, err)
		_, err = consumer.Next(jetstream.FetchMaxWait(Patience))
		require.NoError(t, err)
		want[queue] = [2]int{i + 1, 1}
	}
	await := func(n *Node) {
		Eventually(t, func() error {
			got := lagsForKEDA(t, n)
			return Unless(maps.Equal(got, want), "%s shows %v, and not %v", n.Name, got, want)
		})
	}
	for _, n := range c.Nodes {
		await(n)
	}
	code, body := httpGet(t, "http://"+c.Nodes[0].HTTP+"/jsz?consumers=perhaps")
	require.Equal(t, http.StatusBadRequest, code, body)

	down := c.Primary(queues[0])
	for _, queue := range queues {
		if c.Primary(queue) == down {
			delete(want, queue)
		}
	}
	require.NotEmpty(t, want)
	c.Kill(down)
	await(c.Except(down)[0])
}
