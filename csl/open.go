package csl

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// rewoundError says that the journal is behind what this node once acknowledged.
type rewoundError struct{ why string }

func (e rewoundError) Error() string { return e.why }

// open takes up the journal in the node's folder, or makes one.
func (d *driver) open() error {
	if err := d.folder.Tidy(); err != nil {
		return err
	}
	found, err := readCurrent(d.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return d.openAfresh()
	}
	if err != nil {
		return err
	}
	if err := d.checkLevel(found.Level, d.config.Dir); err != nil {
		return err
	}
	if node := found.Identity.Node; node != "" && node != d.config.Node {
		return fmt.Errorf("%w: %s belongs to node %s, and this node is %s; give each node a folder of its own",
			ErrForeign, d.config.Dir, node, d.config.Node)
	}
	if found.Lost {
		return d.startOver(found.Damage[0].String(), found.Identity.Rewound)
	}
	for _, damage := range found.Damage {
		d.log.Warn("repairing the ledger", "damage", damage.String())
	}
	return d.takeUp(found)
}

func (d *driver) openAfresh() error {
	aside, err := d.folder.Aside()
	if err != nil {
		return err
	}
	if d.config.HasStores || len(aside) > 0 || d.identity.Node != "" {
		return d.startOver("the ledger is missing from "+d.config.Dir, false)
	}
	return d.replace(journal.Identity{})
}

// startOver sets the journal aside, so that the node never again votes under its
// old Raft ID, and has it ask for a new one.
func (d *driver) startOver(why string, rewound bool) error {
	if len(d.acquaintances()) == 0 {
		return fmt.Errorf("%w, and there is no other member to copy it from: %s; see `holdfast verify` and `holdfast recover`", ErrDamaged, why)
	}
	d.log.Warn("setting the ledger aside, to rejoin the cluster", "reason", why)
	_ = d.release() // these files are no longer believed
	// If the disk fails now, the verdict must still stand at the next attempt.
	d.discovery.condemned = d.discovery.condemned || rewound
	d.proposals.abandon()
	return d.replace(journal.Identity{Veteran: true, Rewound: d.discovery.condemned})
}

func (d *driver) replace(identity journal.Identity) error {
	identity.Node, identity.Incarnation = d.config.Node, ledgerstate.Incarnation(randomID())
	if err := d.folder.Replace(journal.Contents{Level: d.board.read().view.Level, Identity: identity}); err != nil {
		return err
	}
	d.discovery.condemned = false
	found, err := readCurrent(d.folder)
	if err != nil {
		return err
	}
	return d.takeUp(found)
}

func (d *driver) takeUp(found *journal.Reading) (err error) {
	if d.discovery.condemned {
		return d.startOver("it has gone back in time", true)
	}
	d.journal, err = found.Open(d.config.FS)
	if err != nil {
		return err
	}
	d.fault = nil
	if found.Identity.RaftID == 0 {
		d.identity = found.Identity
		return nil
	}
	return d.sit(found.Contents)
}

// takeSeat stores the seat that the cluster has given this node, and sits in it.
func (d *driver) takeSeat(state *ledgerstate.State, snapshot journal.Snapshot) error {
	m, _ := state.Member(d.config.Node)
	contents := journal.Contents{
		Level:    state.Level,
		Identity: journal.Identity{Node: m.Node, Incarnation: m.Incarnation, Cluster: state.Cluster, RaftID: m.RaftID},
		Snapshot: snapshot,
		Promise:  journal.Promise{Term: snapshot.Term, Commit: snapshot.Index},
	}
	if err := d.journal.Rewrite(contents); err != nil {
		return err
	}
	if err := d.folder.Prune(); err != nil {
		return err
	}
	return d.sit(contents)
}

func (d *driver) sit(contents journal.Contents) (err error) {
	if contents.Identity != d.identity {
		d.identity, d.opened = contents.Identity, d.journal.Opened()
	}
	d.config.Transport.Bind(d.identity.Cluster)
	d.discovery.greetUntil = d.clock.Now() + 3*d.config.Tuning.Silence
	d.seat, err = newSeat(d, contents)
	return err
}
