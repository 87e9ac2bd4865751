package vfs

import (
	"maps"
	"slices"
)

// folder holds a folder's entries, as a process sees them and as the disk has them.
type folder struct {
	entries        map[string]*inode
	durableEntries map[string]*inode
}

func newFolder() *inode {
	return &inode{folder: &folder{entries: map[string]*inode{}, durableEntries: map[string]*inode{}}}
}

func (f *folder) names() []string { return slices.Sorted(maps.Keys(f.entries)) }

// dirEntry is a name in a folder. The zero entry is nowhere.
type dirEntry struct {
	parent *inode
	name   string
}

func (s dirEntry) node() *inode { return s.parent.entries[s.name] }

// folderChange moves node between entries: from nowhere when it is made, and to
// nowhere when it is removed.
type folderChange struct {
	node     *inode
	from, to dirEntry
	// route is the path to the new folder of a node that leaves its old one. Were
	// the move to survive without it, the node would be under neither name.
	route []dirEntry
}

// change makes a change visible, but not durable.
func (m *Mem) change(change folderChange) {
	gone := change.node
	if change.from.parent != nil {
		delete(change.from.parent.entries, change.from.name)
	}
	if change.to.parent != nil {
		gone = change.to.node()
		change.to.parent.entries[change.to.name] = change.node
	}
	if gone != nil {
		gone.removed = true
		m.release(gone)
	}
	m.unsynced = append(m.unsynced, change)
}

// remove takes a folder apart entry by entry, so a power cut can leave part of it.
func (m *Mem) remove(at dirEntry) {
	node := at.node()
	if node.folder != nil {
		for _, name := range node.names() {
			m.remove(dirEntry{node, name})
		}
	}
	m.change(folderChange{node: node, from: at})
}

// persist makes durable the changes to the folder synced, if not nil, and those
// picked by their index, together with the earlier changes that they rest on.
func (m *Mem) persist(synced *inode, picked func(i int) bool) {
	folders, entries := map[*inode]bool{}, map[dirEntry]bool{}
	if synced != nil {
		folders[synced] = true
	}
	needed := func(s dirEntry) bool { return s.parent != nil && (folders[s.parent] || entries[s]) }

	kept := make([]bool, len(m.unsynced))
	for i, change := range slices.Backward(m.unsynced) {
		kept[i] = picked(i) || needed(change.from) || needed(change.to)
		if !kept[i] {
			continue
		}
		entries[change.from], entries[change.to] = true, true
		for _, step := range change.route {
			entries[step] = true
		}
		if change.to.parent == nil && change.node.folder != nil {
			folders[change.node] = true
		}
	}

	var rest []folderChange
	for i, change := range m.unsynced {
		if !kept[i] {
			rest = append(rest, change)
			continue
		}
		if change.from.parent != nil {
			delete(change.from.parent.durableEntries, change.from.name)
		}
		if change.to.parent != nil {
			change.to.parent.durableEntries[change.to.name] = change.node
		}
	}
	m.unsynced = rest
}
