package serve

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// charterVersion is the format of the charters that this package writes.
const charterVersion = 1

// charter is what the ledger keeps, as JSON, for each queue. Backups hold it too.
type charter struct {
	Version int `json:"version"`
	// Settings gives every setting.
	Settings wire.Settings `json:"settings"`
	// Groups has the rest of what there is to say of each group in Settings.
	Groups map[string]groupCharter `json:"groups"`
	// Restoring is set until a queue that is made from a backup has been filled.
	Restoring bool `json:"restoring,omitempty"`
}

type groupCharter struct {
	ID      queue.GroupID `json:"id"`
	FromNow bool          `json:"from_now,omitempty"`
	Paused  bool          `json:"paused,omitempty"`
}

func newGroupID() queue.GroupID {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return queue.GroupID(binary.LittleEndian.Uint64(random[:]) | 1)
}

// newCharter fills in the defaults, and gives each group its identity.
func newCharter(given wire.Settings) *charter {
	c := &charter{Version: charterVersion, Settings: given.Over(wire.DefaultSettings()), Groups: map[string]groupCharter{}}
	for _, g := range c.Settings.Groups {
		c.Groups[g.Name] = groupCharter{ID: newGroupID()}
	}
	return c
}

func readCharter(data []byte) (*charter, error) {
	c := &charter{}
	if err := json.Unmarshal(data, c); err != nil {
		return nil, fmt.Errorf("the queue's settings are malformed: %w", err)
	}
	if c.Version != charterVersion {
		return nil, fmt.Errorf("the queue's settings have format version %d, and this program reads version %d", c.Version, charterVersion)
	}
	c.Settings = c.Settings.Over(wire.DefaultSettings())
	seen := map[queue.GroupID]bool{0: true}
	for _, g := range c.Settings.Groups {
		id := c.Groups[g.Name].ID
		if seen[id] {
			return nil, fmt.Errorf("the queue's settings give group %.160q no identity of its own", g.Name)
		}
		seen[id] = true
	}
	return c, nil
}

// group returns the named group's entry in the settings, or nil.
func (c *charter) group(name string) *wire.Group {
	if i := slices.IndexFunc(c.Settings.Groups, func(g wire.Group) bool { return g.Name == name }); i >= 0 {
		return &c.Settings.Groups[i]
	}
	return nil
}

// definition resolves each group's overrides, for the partition's log.
func (c *charter) definition(name string, revision queue.Revision) queue.Definition {
	s := c.Settings
	def := queue.Definition{
		Name: name, Revision: revision, Restoring: c.Restoring, Source: wire.Encode(c),
		DedupWindow: time.Duration(*s.DedupWindow), MaxAge: time.Duration(*s.MaxAge),
		MaxMessages: *s.MaxMessages, MaxBytes: *s.MaxBytes,
	}
	for _, g := range s.Groups {
		policy, own := g.Over(s.Policy), c.Groups[g.Name]
		group := queue.GroupDefinition{
			ID: own.ID, Name: g.Name, FromNow: own.FromNow, Paused: own.Paused,
			AckWait: time.Duration(*policy.AckWait), MaxUnconfirmed: *policy.MaxUnconfirmed,
			MaxDeliveries: uint32(*policy.MaxDeliveries),
		}
		for _, wait := range *policy.Backoff {
			group.Backoff = append(group.Backoff, time.Duration(wait))
		}
		def.Groups = append(def.Groups, group)
	}
	return def
}
