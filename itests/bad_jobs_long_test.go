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
	c.CreateQueue("q", `{"ack_wait":"500ms","max_deliveries":1}`)
	conn := Connect(t, c.Replicas("q")[0].URL())
	q, plain := clientQueue{newClient(t, conn), t, "q"}, plainQueue{t, conn, "q"}
	ended := q.longJob()
	c.Kill(c.Primary("q"))
	require.Equal(t, uint64(1), q.info().Groups[0].InFlight)
	Eventually(t, func() error {
		_, err := plain.conn.Request("hf.fetch."+q.name+".default", []byte(`{"wait":"0s"}`), time.Second)
		return err
	})
	plain.requireNothingFor(2 * time.Second)
	require.Equal(t, uint64(1), q.info().Groups[0].InFlight)
	require.Empty(t, ended)
}
