package vfs

import (
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"sync"
)

const defaultCapacity = 1 << 40

// Mem is a disk in memory, for tests. It keeps what a process sees apart from what
// is durable, and promises no more than FS does: syncing a file does not sync its
// name, and syncing a folder syncs neither its files nor its own name.
//
// The same seed and the same calls give the same results. All methods are safe for
// concurrent use. Relative paths start at the root, which always exists. Zeros from
// Allocate take no memory, but each write is held until its file is synced.
//
// To fail or stall operations, wrap it with Intercept.
type Mem struct {
	memFS

	mu       sync.Mutex
	random   *rand.Rand
	root     *inode
	unsynced []folderChange // oldest first
	boot     bootID
	capacity int64
	used     int64
}

// bootID tells apart the processes that have used a Mem.
type bootID uint64

// anyBoot marks the FS that outlives crashes: the Mem itself.
const anyBoot bootID = 0

// inode is a file or a folder.
type inode struct {
	*content // nil for a folder
	*folder  // nil for a file

	handles int
	locked  bool
	removed bool
}

// NewMem returns an empty disk of 1 TiB whose power cuts follow from seed.
func NewMem(seed uint64) *Mem {
	m := &Mem{
		random:   rand.New(rand.NewPCG(seed, 0)),
		root:     newFolder(),
		boot:     anyBoot + 1,
		capacity: defaultCapacity,
	}
	m.memFS = memFS{mem: m, owner: anyBoot}
	return m
}

// Boot returns the disk as one process sees it. From the next crash or power cut
// on, all its methods fail with ErrCrashed, so goroutines left over from that
// process cannot touch the disk. Mem's own FS methods keep working.
func (m *Mem) Boot() FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return memFS{mem: m, owner: m.boot}
}

// Crash ends the process, as kill -9 does. Open files and each FS from Boot fail
// with ErrCrashed, and locks are released. What was unsynced stays readable, and
// stays unsynced.
func (m *Mem) Crash() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restart()
}

// PowerCut is a Crash that also loses a random part of what was unsynced:
//
//   - Each 512-byte sector, independently, holds any one of its versions since the
//     file's last sync.
//   - Each file has any of its lengths since then, or one at a sector boundary on
//     the way to a greater one, whichever sectors survive.
//   - Each creation, removal and rename is kept or lost whole, whatever became of
//     earlier ones, except those that it cannot do without: changes to the same
//     name, the emptying of a removed folder, and the path that a rename from
//     another folder leads to.
//
// Synced bytes that were not written again are never harmed.
func (m *Mem) PowerCut() { m.powerCut(func() survival { return drawSurvival(m.random) }) }

// PowerCutLosingAll is the PowerCut that nothing unsynced survives.
func (m *Mem) PowerCutLosingAll() { m.powerCut(func() survival { return survival{} }) }

// PowerCutKeepingAll is the PowerCut that everything survives, except writes
// dropped by a failed sync.
func (m *Mem) PowerCutKeepingAll() { m.powerCut(func() survival { return survival{odds: certain} }) }

func (m *Mem) powerCut(draw func() survival) {
	m.mu.Lock()
	defer m.mu.Unlock()
	survives, count := draw(), len(m.unsynced)
	m.persist(nil, survives.picker(count))
	m.unsynced = nil
	m.root.eachInOrder(func(node *inode) {
		if node.folder != nil {
			node.entries = maps.Clone(node.durableEntries)
		} else if node.differsFromDisk() {
			node.losePower(draw())
		}
	})
	m.restart()
}

// restart forgets the running process, and so the removed files that it held open.
func (m *Mem) restart() {
	m.boot++
	m.used = 0
	m.root.each(func(node *inode) {
		node.handles, node.locked, node.removed = 0, false, false
		if node.content != nil {
			m.used += node.space
		}
	})
}

// EvictCache empties the cache of clean sectors, as memory pressure does. Writes
// dropped by a failed sync vanish from every file that has a name. Nothing else changes.
func (m *Mem) EvictCache() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.root.each(func(node *inode) {
		if node.content != nil {
			node.evict()
		}
	})
}

// SetCapacity sets the disk's size in bytes. It may be less than Used.
//
// A file takes space up to its last written or allocated byte, until it is both
// removed and closed. A write that needs more than is free stores what fits and
// fails with syscall.ENOSPC. With nothing free, so does making a file or a folder.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = max(bytes, 0)
}

// Used returns the space that files take. SetCapacity(Used()) fills the disk.
func (m *Mem) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

func (m *Mem) free() int64 { return max(m.capacity-m.used, 0) }

// release returns a file's space once nothing refers to it.
func (m *Mem) release(node *inode) {
	if node.content != nil && node.removed && node.handles == 0 {
		m.used -= node.space
	}
}

// FileInfo describes a file on a Mem.
type FileInfo struct {
	Path string // absolute
	Size int64
}

// Files returns every file that a process would see, taking each folder's names in
// sorted order.
func (m *Mem) Files() []FileInfo {
	m.mu.Lock()
	defer m.mu.Unlock()
	var files []FileInfo
	m.root.walk("/", func(path string, node *inode) {
		if node.content != nil {
			files = append(files, FileInfo{Path: path, Size: node.cached.size})
		}
	})
	return files
}

// Clone returns an independent copy of the disk as a Crash would leave it: what is
// unsynced here is unsynced there. The copy's power cuts follow from seed. The two
// share the memory of their sectors, so cloning is cheap.
func (m *Mem) Clone(seed uint64) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	copies := inodeCopies{}
	clone := NewMem(seed)
	clone.capacity = m.capacity
	clone.root = copies.of(m.root)
	for _, change := range m.unsynced {
		clone.unsynced = append(clone.unsynced, copies.ofChange(change))
	}
	clone.restart()
	return clone
}

// each visits n and all that it holds, in any order.
func (n *inode) each(visit func(*inode)) {
	visit(n)
	if n.folder != nil {
		for _, child := range n.entries {
			child.each(visit)
		}
	}
}

// eachInOrder visits n and then, in sorted order, what it holds after that visit.
func (n *inode) eachInOrder(visit func(*inode)) {
	visit(n)
	if n.folder != nil {
		for _, name := range n.names() {
			n.entries[name].eachInOrder(visit)
		}
	}
}

// walk is eachInOrder with paths.
func (n *inode) walk(at string, visit func(path string, node *inode)) {
	visit(at, n)
	if n.folder != nil {
		for _, name := range n.names() {
			n.entries[name].walk(path.Join(at, name), visit)
		}
	}
}

// inodeCopies copies each inode once, however many entries and changes refer to it.
type inodeCopies map[*inode]*inode

func (c inodeCopies) of(node *inode) *inode {
	if node == nil || c[node] != nil {
		return c[node]
	}
	if node.content != nil {
		c[node] = &inode{content: node.clone()}
		return c[node]
	}
	clone := newFolder()
	c[node] = clone
	for name, child := range node.entries {
		clone.entries[name] = c.of(child)
	}
	for name, child := range node.durableEntries {
		clone.durableEntries[name] = c.of(child)
	}
	return clone
}

func (c inodeCopies) ofChange(change folderChange) folderChange {
	change.node = c.of(change.node)
	change.from.parent = c.of(change.from.parent)
	change.to.parent = c.of(change.to.parent)
	change.route = slices.Clone(change.route)
	for i := range change.route {
		change.route[i].parent = c.of(change.route[i].parent)
	}
	return change
}
