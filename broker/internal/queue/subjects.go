package queue

import "hash/maphash"

// These are applied with the records, so changing one changes the meaning of a log.
const (
	// MaxSubjectBytes bounds the subjects of a partition's kept messages. Each counts once, as
	// its length and SubjectOverhead. One queue may have half.
	MaxSubjectBytes = 1 << 30
	SubjectOverhead = 64
)

// subjectID names one of a queue's subjects for as long as a kept message has it. A new subject
// takes the lowest that is free, so that all replicas agree.
type subjectID uint32

// ownSubject is that of the messages which were put with none.
const ownSubject subjectID = 0

// subject says where one subject's kept messages are.
type subject struct {
	name  string
	count int64
	// Until a subject has had three messages at once, first and last are all that it has. After
	// that, chunks has those in which it has any, first is unused, and last is zero if not known.
	first, last Seq
	chunks      *chunkSet
}

// inChunk reports whether chunk n has one of the subject's messages.
func (u *subject) inChunk(n chunkNumber) bool {
	if u.chunks != nil {
		return u.chunks.has(n)
	}
	return u.count > 0 && (u.first.chunk() == n || u.last.chunk() == n)
}

// lastChunk returns the one that has the subject's last message.
func (u *subject) lastChunk() chunkNumber {
	if u.chunks != nil {
		return u.chunks.last()
	}
	return u.last.chunk()
}

// subjects indexes a queue's kept messages.
type subjects struct {
	own   subject
	named table[subject]
	// bytes is what the named ones count toward MaxSubjectBytes.
	bytes int64

	// The rest is not in snapshots.

	// byHash takes a third of the memory of a map by name. collided has those that it has no room for.
	byHash   map[uint32]subjectID
	collided map[string]subjectID
	seed     maphash.Seed
	// No ID up to inUse is free.
	inUse subjectID
	// spare is nil, or an empty set that nothing shares. With it, a queue that keeps running empty allocates none.
	spare *chunkSet
}

func (s *subjects) snapshot() subjects {
	return subjects{own: s.own, named: s.named.snapshot(), bytes: s.bytes}
}

// get returns, for reading, a subject that is in use.
func (s *subjects) get(id subjectID) *subject {
	if id == ownSubject {
		return &s.own
	}
	return s.named.get(chunkNumber(id))
}

func (s *subjects) edit(id subjectID) *subject {
	if id == ownSubject {
		return &s.own
	}
	return s.named.edit(chunkNumber(id))
}

// find looks up a named subject. In a snapshot it looks at them all.
func (s *subjects) find(name []byte) (subjectID, bool) {
	if s.seed == (maphash.Seed{}) {
		for id, u := range s.named.from(0) {
			if u.name == string(name) {
				return subjectID(id), true
			}
		}
		return 0, false
	}
	if id, found := s.byHash[uint32(maphash.Bytes(s.seed, name))]; found && s.get(id).name == string(name) {
		return id, true
	}
	id, found := s.collided[string(name)]
	return id, found
}

// intern returns the ID for a name. A message must then be included in it.
func (s *subjects) intern(name []byte) subjectID {
	if id, found := s.find(name); found {
		return id
	}
	s.inUse = subjectID(s.named.nextUnused(chunkNumber(s.inUse) + 1))
	s.setName(s.inUse, string(name))
	return s.inUse
}

// restore sets a subject that has no name yet, and reports whether it could.
func (s *subjects) restore(id subjectID, name string, places subject) bool {
	if u := s.get(id); id == ownSubject || u != nil && u.name != "" || name == "" || places.count == 0 {
		return false
	}
	if s.seed == (maphash.Seed{}) {
		s.seed = maphash.MakeSeed()
	}
	if _, found := s.find([]byte(name)); found {
		return false
	}
	*s.edit(id) = places
	s.setName(id, name)
	return true
}

func (s *subjects) setName(id subjectID, name string) {
	if s.seed == (maphash.Seed{}) {
		s.seed = maphash.MakeSeed()
	}
	s.edit(id).name = name
	s.bytes += int64(len(name)) + SubjectOverhead
	hash := uint32(maphash.String(s.seed, name))
	if _, used := s.byHash[hash]; used {
		setKey(&s.collided, name, id)
	} else {
		setKey(&s.byHash, hash, id)
	}
}

// free forgets a subject that has no messages left.
func (s *subjects) free(id subjectID) {
	if set := s.get(id).chunks; set != nil && set.generation == s.named.generation {
		s.spare, set.words = set, set.words[:0]
	}
	if id == ownSubject {
		s.own = subject{}
		return
	}
	name := s.get(id).name
	if hash := uint32(maphash.String(s.seed, name)); s.byHash[hash] == id {
		deleteKey(&s.byHash, hash)
	} else {
		deleteKey(&s.collided, name)
	}
	s.named.delete(chunkNumber(id))
	s.bytes -= int64(len(name)) + SubjectOverhead
	s.inUse = min(s.inUse, id-1)
}

// include adds a message to a subject. newest says that no kept message comes after it.
func (s *subjects) include(id subjectID, seq Seq, newest bool) {
	u, present := s.edit(id), s.named.generation
	switch {
	case u.count == 0:
		u.first, u.last = seq, seq
	case u.chunks == nil && u.count == 1:
		u.first, u.last = min(u.first, seq), max(u.last, seq)
	case u.chunks != nil && u.last != 0 && u.last.chunk() == seq.chunk():
		u.last = max(u.last, seq)
	default:
		if u.chunks == nil {
			u.chunks = s.emptySet().with(u.first.chunk(), present).with(u.last.chunk(), present)
		}
		u.chunks = u.chunks.with(seq.chunk(), present)
		if newest || u.last != 0 {
			u.last = max(u.last, seq)
		}
	}
	u.count++
}

func (s *subjects) emptySet() *chunkSet {
	set := s.spare
	if set == nil {
		set = &chunkSet{}
	}
	s.spare, set.generation = nil, s.named.generation
	return set
}

// excludeAll takes some live messages of c out of their subjects.
func (s *subjects) excludeAll(c *chunk, slots bitmap, entries *[chunkSpan]entry) {
	if !c.extended {
		s.exclude(ownSubject, c.number, slots, slots != c.live)
		return
	}
	for staying := c.live.without(slots); !slots.empty(); {
		id := entries[slots.first()].subject
		var run bitmap
		for slot := range slots.slots() {
			if entries[slot].subject != id {
				break
			}
			run.set(slot)
		}
		s.exclude(id, c.number, run, s.get(id).chunks != nil && anyHasSubject(entries, staying, id))
		slots = slots.without(run)
	}
}

func anyHasSubject(entries *[chunkSpan]entry, slots bitmap, id subjectID) bool {
	for slot := range slots.slots() {
		if entries[slot].subject == id {
			return true
		}
	}
	return false
}

// exclude takes some of chunk n's messages out of their subject. othersStay says that it is
// to keep some there.
func (s *subjects) exclude(id subjectID, n chunkNumber, slots bitmap, othersStay bool) {
	u := s.edit(id)
	u.count -= int64(slots.count())
	lastGoes := u.last.chunk() == n && slots.has(u.last.slot())
	switch {
	case u.count == 0:
		s.free(id)
	case u.chunks == nil && lastGoes:
		u.last = u.first
	case u.chunks == nil:
		u.first = u.last
	default:
		if lastGoes {
			u.last = 0
		}
		if !othersStay && u.chunks.has(n) {
			u.chunks = u.chunks.without(n, s.named.generation)
		}
	}
}
