package ledgerstate

import (
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/pagedmap"
)

// Group is the ledger's record of one of a queue's groups. It is kept apart from the queue's
// settings, so that changing it costs the same however many others there are.
type Group struct {
	Name string
	// Revision is the catalog's at the group's last change.
	Revision Revision
	// Settings are opaque to the ledger, and not empty. They are shared and must not be changed.
	Settings []byte
}

// Key implements pagedmap.Item.
func (g *Group) Key() string { return g.Name }

// groupOverhead is about what a group takes in a snapshot beyond its name and settings.
const groupOverhead = 16

func (g *Group) size() int { return len(g.Name) + len(g.Settings) + groupOverhead }

// Validate reports why the ledger cannot hold g.
func (g *Group) Validate() error {
	switch {
	case g.Name == "" || len(g.Name) > MaxQueueName || !utf8.ValidString(g.Name):
		return refuse("a group's name must be 1 to %d bytes of UTF-8", MaxQueueName)
	case len(g.Settings) > MaxSettings:
		return refuse("the settings of group %q take %d bytes; the limit is %d", g.Name, len(g.Settings), MaxSettings)
	}
	return nil
}

// Groups is a queue's groups. A copy is unaffected by changes to the original.
type Groups struct {
	byName pagedmap.Map[*Group]
	bytes  int
}

// Len counts the groups.
func (gs Groups) Len() int { return gs.byName.Len() }

// Get returns the group called name, or the zero Group.
func (gs Groups) Get(name string) Group {
	if g := gs.byName.Get(name); g != nil {
		return *g
	}
	return Group{}
}

// Changes is as for a Catalog. Both sets must be of the same queue.
func (gs Groups) Changes(since Groups) iter.Seq2[Group, bool] {
	return func(yield func(Group, bool) bool) {
		gs.byName.Changes(since.byName)(func(was, now *Group) bool {
			if now == nil {
				return yield(*was, false)
			}
			return was != nil && was.Revision == now.Revision || yield(*now, true)
		})
	}
}

// changeGroups makes a command's changes at the queue's new revision. After an error, q is not to be used.
func (q *Queue) changeGroups(changes []Group) error {
	gs := &q.Groups
	for _, g := range changes {
		if err := g.Validate(); err != nil {
			return err
		}
		old := gs.Get(g.Name)
		if old.Revision != g.Revision {
			return fmt.Errorf("group %q of queue %q has %w", g.Name, q.Name, ErrConflict)
		}
		if old.Revision != 0 {
			gs.bytes -= old.size()
		}
		if len(g.Settings) == 0 {
			gs.byName.Set(g.Name, nil)
			continue
		}
		g.Revision = q.Revision
		gs.byName.Set(g.Name, &g)
		gs.bytes += g.size()
	}
	return nil
}
