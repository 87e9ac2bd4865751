// Package backup gives a partition's queues out as pages, and takes such pages in.
// A page names no address, partition or group ID, so it fits any cluster.
package backup

import (
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Page is part of one queue.
type Page struct {
	// Queue is empty in the page that ends a session, which holds nothing.
	Queue string `json:"queue,omitempty"`
	// First and Last mark the ends of the queue's pages. One page may be both.
	First bool `json:"first,omitempty"`
	Last  bool `json:"last,omitempty"`
	// Messages and Bytes count this page's share of the session's totals.
	Messages uint64 `json:"messages,omitempty"`
	Bytes    uint64 `json:"bytes,omitempty"`
	// Settings, in a First page, is the queue's encoded queue.Spec. Groups that it has no room for
	// are in the next pages' Settings, as JSON arrays, before any item.
	Settings []byte `json:"settings,omitempty"`
	// Items is what queue.ReadItems reads. It is too large to travel as JSON.
	Items []byte `json:"-"`
	// Restore, if given in a page that is restored, is the ID of the queue that it is meant for.
	Restore uint64 `json:"-"`
}

// Spec decodes the settings of a First page.
func (p *Page) Spec() (*queue.Spec, error) {
	spec, err := queue.ReadSpec(p.Settings)
	return spec, p.refuse(err)
}

// Groups decodes the settings of a page that is not First.
func (p *Page) Groups() (groups []queue.GroupSpec, err error) {
	err = plainjson.Decode(p.Settings, &groups)
	return groups, p.refuse(err)
}

// Check refuses a page that is malformed, or has a message that admit refuses.
func (p *Page) Check(admit func(*queue.Message) error) error {
	items, err := queue.ReadItems(p.Items)
	if err != nil {
		return p.refuse(err)
	}
	for _, item := range items {
		if item.Message == nil {
			continue
		}
		if err := admit(item.Message); err != nil {
			return err
		}
	}
	return nil
}

// Level is the feature level that the page's items need.
func (p *Page) Level() cluster.Level {
	level := cluster.Level1
	items, _ := queue.ReadItems(p.Items) // Check and Records refuse a malformed page
	for _, item := range items {
		level = max(level, item.Level)
	}
	return level
}

// Records returns those that import the page into a queue that is being restored. One
// whose item is in already does nothing, so a page may be repeated.
func (p *Page) Records(into queue.ID) ([][]byte, error) {
	items, err := queue.ReadItems(p.Items)
	records := make([][]byte, len(items))
	for i, item := range items {
		records[i] = item.AppendRecord(nil, into)
	}
	return records, p.refuse(err)
}

func (p *Page) refuse(err error) error {
	if err == nil {
		return nil
	}
	return refusal.BadRequest.Errorf("queue %q cannot be restored: %v", p.Queue, err)
}
