package itests

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
)

func TestDelayedJobsAreNotOldAndExpiriesAreCounted(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	q, ctx := clientQueue{newClient(t, c.Conn), t, "jobs"}, t.Context()
	require.NoError(t, q.CreateQueue(ctx, q.name, client.Settings{MaxAge: 48 * time.Hour}))
	group := func(name string) float64 {
		return scrape(t, c.Nodes[0].HTTP)["holdfast_group_"+name+`{group="default",node="n1",queue="jobs"}`]
	}

	_, err := q.Put(ctx, q.name, client.Message{Delay: 72 * time.Hour})
	require.ErrorIs(t, err, client.ErrBadHeader)
	require.ErrorContains(t, err, "max_age before its delay")

	_, err = q.Put(ctx, q.name, client.Message{Key: "k", Delay: 24 * time.Hour})
	require.NoError(t, err)
	q.put("doomed")
	q.take("default", 1, client.Reject("no"))
	require.Equal(t, []float64{1, 0, 1, 1}, []float64{group("delayed"), group("oldest_age_seconds"), group("deliveries_total"), group("deaths_total")})

	_, err = q.Put(ctx, q.name, client.Message{Key: "k"})
	require.NoError(t, err)
	require.EqualValues(t, 1, group("blocked"))

	require.NoError(t, plainQueue{t, c.Conn, q.name}.admin("queue.update", `{"max_age":"1ms"}`, nil))
	require.Eventually(t, func() bool {
		return scrape(t, c.Nodes[0].HTTP)[`holdfast_queue_expired_total{node="n1",queue="jobs"}`] == 3
	}, Patience, 10*time.Millisecond)
}
