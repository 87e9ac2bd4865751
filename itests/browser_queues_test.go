//go:build browser

package itests

import (
	"fmt"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/wire"
)

// row is the selector of a queue's line in the list, or of a group's in the detail.
func row(name string) string { return fmt.Sprintf(`section:not([hidden]) tr[data-key="%s"]`, name) }

// number is an expression for one of the numbers in a row.
func number(name, label string) string {
	return fmt.Sprintf(`text(%q)`, fmt.Sprintf(`%s [data-label="%s"]`, row(name), label))
}

// listed is an expression for the names in the list, joined by commas.
const listed = `all("#queues tbody th").map((cell) => cell.textContent).join()`

func TestBrowserLeadsToTheQueuesInTrouble(t *testing.T) {
	c := Start(t, 3, Partitions(4))
	const long = "customer-notifications-europe-west"
	c.createIdleQueues("tenant-%03d", 295)
	c.CreateQueue("webhooks", `{"groups":["billing","audit"]}`)
	c.Fill("webhooks", "secret-body", 40, 100)
	c.reject("webhooks", "billing", 37, "the card was declined")
	c.reject("webhooks", "billing", 3, markup)
	c.Drain("webhooks", "audit")
	c.CreateQueue("uploads", `{"max_messages":5}`)
	c.Fill("uploads", "file", 5, 100)
	c.CreateQueue("reports", "")
	c.MustAdmin(wire.OpGroupPause, "", nil, "reports", wire.DefaultGroup)
	c.CreateQueue(long, "")
	c.Fill(long, "note", 120, 100)
	c.CreateQueue("orders", "")

	b := openBrowsers(t, "http://"+c.Nodes[0].HTTP+"/")

	// The worst come first, with their flags.
	b.await(`%s.startsWith("uploads,webhooks,reports,") && text("#queue-total").startsWith("3 of 300")`, listed)
	for name, flag := range map[string]string{"uploads": "full", "webhooks": "40 dead", "reports": "1 group paused"} {
		b.await(`text(%q) == %q`, row(name)+" .flags", flag)
	}
	b.photograph("queues")

	// The graph has a scale, and leaves dead messages out.
	b.await(`%s == "0" && one(%q).textContent == "0"`, number("webhooks", "Backlog"), row("webhooks")+" .scale")
	b.check(`one(%q).textContent == "5"`, row("uploads")+" .scale span")

	// The pages' buttons stay put, and a reload keeps the page.
	const place = `[one("#next").offsetLeft, one("#next").offsetTop - one("#list").offsetTop].join()`
	b.run(`window.place = ` + place)
	b.click("#next")
	b.await(`text("#position").endsWith("page 2 of 15")`)
	b.check(`window.place == ` + place)
	b.press(keyEnter)
	b.await(`text("#position").endsWith("page 3 of 15")`)
	b.reload()
	b.await(`text("#position").endsWith("page 3 of 15")`)

	// A click does not wait for a poll.
	b.run(`(window.asked = [], window.realFetch = window.fetch, window.fetch = (url, options) => (window.asked.push(String(url)), window.realFetch.call(window, url, options)))`)
	b.check(`(one("#previous").click(), window.asked.at(-1).includes("page=2&at_once"))`)

	// Sorting and narrowing.
	b.click(`#queues thead a[href*="sort=backlog"]`)
	b.await(`%s.startsWith("%s,uploads,") && one("#sort").value == "backlog"`, listed, long)
	b.click("#only")
	b.await(`%s == "uploads,reports,webhooks"`, listed)
	b.click("#only")
	b.await(`%s.startsWith("%s,")`, listed, long)

	// Focus and selected text outlast new counts and a new order.
	name := row("uploads") + " a"
	b.run(fmt.Sprintf(`(one(%q).focus(), getSelection().selectAllChildren(one(%[1]q)))`, name))
	c.MustAdmin(wire.OpQueueUpdate, `{"max_messages":200}`, nil, "uploads")
	c.Fill("uploads", "more", 195, 100)
	b.await(`%s.startsWith("uploads,") && %s == "200"`, listed, number("uploads", "Backlog"))
	b.check(`document.activeElement == one(%q) && String(getSelection()) == "uploads"`, name)

	// A new queue does not inherit the graph of an old one.
	b.press([]key("/UPL")...)
	b.await(`%s == "uploads" && text(".scale span") == "200"`, listed)
	c.MustAdmin(wire.OpQueueDelete, "", nil, "uploads")
	c.MustAdmin(wire.OpQueueCreate, "", nil, "uploads")
	b.await(`%s == "0" && one(".scale").textContent == "0"`, number("uploads", "Backlog"))

	// The keyboard alone reaches a queue's groups and reasons.
	b.run(`one("#search").select()`)
	b.press([]key("hook")...)
	b.await(`%s == "webhooks"`, listed)
	// Past the order, the box, the two buttons and the five headings.
	for range 10 {
		b.press(keyTab)
	}
	b.press(keyEnter)
	b.await(`%s == "40" && %s == "0"`, number("billing", "Dead"), number("audit", "Dead"))
	b.await(`all("#reasons :is(b, samp)").map((e) => e.innerText).join() == %q`, "37,the card was declined,3,"+markup)
	b.check(`!one("#injected") && !document.body.innerText.includes("secret-body")`)
	b.await(`%s == "0"`, number("audit", "Confirms/s"))
	// A rate soon falls to zero again, so the page is made to note each that rises.
	b.run(`(window.risen = new Set(), new MutationObserver(() => all("#groups [data-label$='/s']").filter((cell) => cell.textContent > 0)
		.forEach((cell) => window.risen.add(cell.parentNode.dataset.key + " " + cell.dataset.label))
	).observe(one("#detail"), {subtree: true, characterData: true}))`)
	c.Fill("webhooks", "later", 50, 100)
	c.Drain("webhooks", "audit")
	c.reject("webhooks", "billing", 10, "the card was declined")
	b.await(`[...window.risen].sort().join() == "audit Confirms/s,audit Deliveries/s,billing Deaths/s,billing Deliveries/s"`)
	b.await(`%s == "40"`, number("billing", "Ready"))
	b.photograph("detail")
	b.resize(phone)
	b.checkFitsWidth("#groups td, #reasons li")
	b.photograph("detail-phone")
	b.press(keyEscape)
	b.await(`document.activeElement == one(%q) && one("#search").value == "hook"`, row("webhooks")+" a")

	// A phone shows every node, and a whole name with its backlog.
	b.run(`(location.hash = "", scrollTo(0, 0))`)
	b.await(`%s == "120"`, number(long, "Backlog"))
	b.checkFitsWidth(`#grid thead th, #queues tbody th, #queues [data-label]`)
	b.await(`one(%q).offsetHeight < 2 * parseFloat(getComputedStyle(document.body).fontSize)`, row(long)+" a")
	b.photograph("queues-phone")

	// An address that leads nowhere says so.
	b.run(`location.hash = "queue=gone&page=x&sort=y"`)
	b.await(`text("#detail-note") == "There is no such queue."`)
	b.click("#back")
	b.await(`text("#position").endsWith("page 1 of 15") && one("#sort").value == "worst"`)
}

// createIdleQueues makes queues with numbered names, several at a time.
func (u *Users) createIdleQueues(format string, count int) {
	const atOnce = 32
	var creating sync.WaitGroup
	for first := range atOnce {
		creating.Go(func() {
			for i := first; i < count; i += atOnce {
				u.MustAdmin(wire.OpQueueCreate, "", nil, fmt.Sprintf(format, i))
			}
		})
	}
	creating.Wait()
}
