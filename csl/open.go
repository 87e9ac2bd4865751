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

// open opens the journal in the node's folder, or makes one.
func (d *driver) open() error {
	if err := d.folder.Tidy(); err != nil {
		return err
	}
	dir, err := d.folder.Current()
	if err != nil {
		return err
	}
	found, err := d.folder.ReadChecked(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return d.createJournal()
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
	return d.openJournal(found)
}

func (d *driver) createJournal() error {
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
	if len(d.knownNodes()) == 0 {
		return fmt.Errorf("%w, and there is no other member to copy it from: %s; see `holdfast verify` and `holdfast recover`", ErrDamaged, why)
	}
	d.log.Warn("setting the ledger aside, to rejoin the cluster", "reason", why)
	_ = d.release() // these files are about to be set aside
	// If the disk fails now, the next attempt must still know that the journal was
	// rewound.
	d.discovery.foundRewound = d.discovery.foundRewound || rewound
	d.proposals.abandon()
	return d.replace(journal.Identity{Rejoining: true, Rewound: d.discovery.foundRewound})
}

func (d *driver) replace(identity journal.Identity) error {
	identity.Node, identity.Incarnation = d.config.Node, ledgerstate.Incarnation(randomID())
	if err := d.folder.Replace(journal.Contents{Level: d.summary.load().view.Level, Identity: identity}); err != nil {
		return err
	}
	d.discovery.foundRewound = false
	found, err := readCurrent(d.folder)
	if err != nil {
		return err
	}
	return d.openJournal(found)
}

func (d *driver) openJournal(found *journal.Reading) (err error) {
	if d.discovery.foundRewound {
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
	return d.startRaft(found.Contents)
}

// storeFirstSnapshot stores a snapshot together with the Raft ID that it gives this
// node, and starts Raft.
func (d *driver) storeFirstSnapshot(state *ledgerstate.State, snapshot journal.Snapshot) error {
	m, _ := state.Member(d.config.Node)
	contents := journal.Contents{
		Level:     state.Level,
		Identity:  journal.Identity{Node: m.Node, Incarnation: m.Incarnation, Cluster: state.Cluster, RaftID: m.RaftID},
		Snapshot:  snapshot,
		HardState: journal.HardState{Term: snapshot.Term, Commit: snapshot.Index},
	}
	if err := d.journal.Rewrite(contents); err != nil {
		return err
	}
	if err := d.folder.Prune(); err != nil {
		return err
	}
	return d.startRaft(contents)
}

func (d *driver) startRaft(contents journal.Contents) (err error) {
	if contents.Identity != d.identity {
		d.identity, d.opened = contents.Identity, d.journal.Opened()
	}
	d.config.Transport.Bind(d.identity.Cluster)
	d.discovery.greetUntil = d.clock.Now() + 3*d.config.Tuning.Silence
	d.raftNode, err = newRaftNode(d, contents)
	return err
}
