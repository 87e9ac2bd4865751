//go:build browser

package itests

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

func TestBrowserFollowsAFailoverOnTheStatusPage(t *testing.T) {
	c := Start(t, 3, Partitions(4), Configure(func(c *broker.Config) { c.HTTPPassword = "secret" }))
	for _, queue := range []string{"orders", "emails", "thumbnails"} {
		c.CreateQueue(queue, "")
	}
	c.Fill("orders", "early", 300, 1000)
	primary := c.Primary("orders")
	watched := c.Except(primary)[0]
	// cell finds a node's place in the row of the partition that holds the orders.
	cell := func(n *Node) string {
		return fmt.Sprintf(`all("#grid tbody tr")[%d].cells[%d]`, c.PartitionOf("orders"), 1+slices.Index(c.Nodes, n))
	}
	const verdict = `all("#verdict")[0].textContent`

	b := openBrowser(t, "http://any:secret@"+watched.HTTP+"/")
	b.await(`%s == "Healthy" && all("#grid td[data-state]").length == 12`, verdict)
	b.await(`%s.dataset.state == "PrimaryActive"`, cell(primary))
	b.await(`all("#queues tbody tr").some((row) => row.cells[0].textContent == "orders" && row.cells[3].textContent == "300")`)
	b.await(`all("polyline").every((line) => line.points.length > 2)`)
	b.await(`all("#level")[0].textContent == "Feature level %d"`, cluster.NewestLevel)
	b.photograph("1-healthy")

	c.Kill(primary)
	b.await(`%s == "Degraded" && all("#problems")[0].textContent.includes("%s is down")`, verdict, primary.Name)
	b.await(`%s.dataset.state == "Down" && %s.dataset.state == "PrimaryActive"`, cell(primary), cell(c.Primary("orders")))
	b.await(`all("#transitions")[0].textContent.includes("is named primary")`)
	b.await(`getComputedStyle(%s).backgroundColor != getComputedStyle(%s).backgroundColor`, cell(primary), cell(c.Primary("orders")))
	c.Fill("orders", "late", 3000, 1000)
	b.photograph("2-failed-over")

	primary.OnReceive(when(func(p memnet.Packet) bool { return p.Topic == cluster.TopicPartitionBulk }, memnet.Drop))
	c.Start(primary)
	b.await(`%s.dataset.state == "ReplicaHealing" && %[1]s.querySelector("progress") && %[1]s.textContent.includes("frames behind")`, cell(primary))
	b.photograph("3-healing")
	primary.OnReceive(nil)
	b.await(`%s == "Healthy" && !%s.querySelector("progress")`, verdict, cell(primary))

	const markup = `<img id="injected" src="x">`
	failing, id := c.Replicas("orders")[0], c.PartitionOf("orders")
	failing.OnDisk(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && failing.inStore(id, op.Path) {
			return errors.New(markup)
		}
		return nil
	})
	c.Put("orders", "fails one replica")
	b.await(`%s.dataset.state == "Failed" && %[1]s.textContent.includes(%[2]q) && all("#problems")[0].textContent.includes(%[2]q)`, cell(failing), markup)
	b.await(`all("#injected").length == 0`)
	b.photograph("4-replica-failed")
	failing.OnDisk(nil)

	for i := range 60 {
		c.CreateQueue(fmt.Sprintf("z%02d", i), "")
	}
	b.await(`all("#queues tbody tr").length == 50 && !all("#next")[0].hidden && !all("#next")[0].click()`)
	b.await(`all("#queues tbody tr").length == 13 && all("#next")[0].hidden`)

	c.Kill(watched)
	b.await(`%s == "This node does not answer"`, verdict)
	b.photograph("5-silent")
	require.Empty(t, b.errors)
}
