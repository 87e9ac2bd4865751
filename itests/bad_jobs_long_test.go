//go:build long

package itests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLongOnlyPoisonDies(t *testing.T) {
	c := Start(t, 3)
	t.Run("one in 12,000", func(t *testing.T) { crashes{messages: 12_000, poisons: 1, limit: 3, concurrency: 1}.goConsumer(t, c) })
	t.Run("five in 2,000", func(t *testing.T) { crashes{messages: 2000, poisons: 5, limit: 3, concurrency: 16}.goConsumer(t, c) })
}

func TestLongAJobRunsOnThroughAFailoverThatOutlastsItsAckWait(t *testing.T) {
	c := Start(t, 3)
	q, plain := newJobQueue(t, c, `{"ack_wait":"500ms","max_deliveries":1}`)
	primary := c.Primary(q.name)
	plain.conn = Connect(t, c.Replicas(q.name)[0].URL())
	q.Client = newClient(t, plain.conn)
	ended := q.longJob()
	c.Kill(primary)
	require.Equal(t, uint64(1), q.info().Groups[0].InFlight)
	Eventually(t, func() error {
		_, err := plain.conn.Request("hf.fetch."+q.name+".default", []byte(`{"wait":"0s"}`), time.Second)
		return err
	})
	plain.requireNothingFor(2 * time.Second)
	require.Equal(t, uint64(1), q.info().Groups[0].InFlight)
	require.Empty(t, ended)
}
