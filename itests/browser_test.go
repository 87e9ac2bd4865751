//go:build browser

package itests

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

// markup stands for text from outside that must never become part of the page.
const markup = `<img id="injected" src="x">`

// checkFitsWidth requires that nothing has to be scrolled sideways to see the chosen elements.
func (b *browsers) checkFitsWidth(selector string) {
	b.t.Helper()
	b.check(`document.documentElement.scrollWidth <= innerWidth && all(%q).length > 0 &&
		all(%[1]q).map((e) => e.getBoundingClientRect()).every((box) => box.width > 0 && box.left >= 0 && box.right <= innerWidth)`, selector)
}

func TestBrowserFollowsAFailoverAndAnOutage(t *testing.T) {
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
	const badgeColour = `getComputedStyle(one("#verdict")).backgroundColor`

	b := openBrowsers(t, "http://any:secret@"+watched.HTTP+"/")
	b.await(`text("#verdict") == "Healthy" && all("#grid td[data-look]").length == 12 && %s.innerText == "Primary"`, cell(primary))
	b.await(`%s == "300" && text("#level").endsWith("Feature level %d")`, number("orders", "Backlog"), cluster.NewestLevel)
	b.click("#legend summary")
	b.await(`["Lease", "Ledger leader", "PrimaryActive", "ReplicaHealing"].every((word) => text("#legend").includes(word))`)
	b.photograph("healthy")
	b.click("#legend summary")

	c.Kill(primary)
	b.await(`text("#verdict") == "Degraded" && text("#problems").includes("%s is down") && (window.degraded = %s)`, primary.Name, badgeColour)
	b.await(`%s.innerText == "Down" && %s.innerText == "Primary"`, cell(primary), cell(c.Primary("orders")))
	b.await(`text("#transitions").includes("is named primary") && text("#queue-total").startsWith("0 of 3")`)
	c.Fill("orders", "late", 3000, 1000)
	b.photograph("one-down")

	primary.OnReceive(when(func(p memnet.Packet) bool { return p.Topic == cluster.TopicPartitionBulk }, memnet.Drop))
	c.Start(primary)
	b.await(`%s.innerText.startsWith("Catching up") && %[1]s.querySelector("progress") && %[1]s.innerText.includes("frames behind")`, cell(primary))
	b.photograph("healing")
	primary.OnReceive(nil)
	b.await(`text("#verdict") == "Healthy" && !%s.querySelector("progress")`, cell(primary))

	failing, id := c.Replicas("orders")[0], c.PartitionOf("orders")
	failing.OnDisk(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && failing.inStore(id, op.Path) {
			return errors.New(markup)
		}
		return nil
	})
	c.Put("orders", "fails one replica")
	b.await(`%s.dataset.look == "failed" && %[1]s.innerText.includes(%[2]q) && text("#problems").includes(%[2]q)`, cell(failing), markup)
	b.check(`!one("#injected")`)
	b.photograph("replica-failed")
	failing.OnDisk(nil)
	b.await(`text("#verdict") == "Healthy" && %s == "3,301"`, number("orders", "Backlog"))

	c.transfer(id, watched)
	c.Kill(c.Except(watched)...)
	b.await(`text("#verdict") == "Outage" && text("#problems").includes("hears 1 of 3 nodes") && %s.dataset.look == "stalled"`, cell(watched))
	b.check(`%s != window.degraded && !one("#grid :is([data-look=primary], [data-look=replica])")`, badgeColour)
	b.await(`all("#queues .silent").length == 3 && /no answer\s*counted \d+ s ago/.test(text(%q))`, row("orders"))
	b.check(`!text("#problems").includes("PrimaryActive")`)
	b.check(`%s == "3,301" && text("#list-note") == ""`, number("orders", "Backlog"))
	b.photograph("two-down")
	b.resize(phone)
	b.checkFitsWidth("#grid thead th, #grid td[data-look]")
	b.photograph("two-down-phone")
	b.click("#node-total")
	b.photograph("two-down-phone-nodes")
	b.click(row("orders") + " a")
	b.await(`/does not answer\. These counts are \d+ s old/.test(text("#detail-note"))`)
	b.press(keyEscape)
	b.resize(desktop)

	c.Kill(watched)
	b.await(`text("#verdict") == "This node does not answer" && /Everything below is \d+ s old/.test(text("#problems"))`)
	b.await(`["#totals", "#queues", "#side"].every((part) => getComputedStyle(one(part)).opacity < 1)`)
	b.photograph("silent")
}
