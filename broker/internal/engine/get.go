package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// MaxLastOfEach is how many subjects a GetLastOfEach may match.
	MaxLastOfEach = 1024
	// maxGetMessages is how many one Get or Replay returns.
	maxGetMessages = 100_000
)

// GetKind says which messages a Get is for.
type GetKind uint8

// The kinds of Get.
const (
	// GetSeq is for the message at Seq.
	GetSeq GetKind = iota
	// GetLast is for the last on the Subjects.
	GetLast
	// GetNext is for the first on the Subjects from Seq or Time on. That is one, unless there is a Limit.
	GetNext
	// GetLastOfEach is for each of the Subjects' last up to UpTo, less those before Seq.
	GetLastOfEach
)

// Get asks for messages by their places and subjects.
type Get struct {
	Kind GetKind       `json:"kind"`
	Seq  queue.Seq     `json:"seq,omitempty"`
	Time queue.Instant `json:"time,omitempty"`
	// Subjects are patterns. With none, every message matches.
	Subjects []string `json:"subjects,omitempty"`
	// UpTo includes the message at its Seq, and excludes the one at its Time. It is the end by default.
	UpTo  Point `json:"up_to,omitzero"`
	Limit int   `json:"limit,omitempty"`
	// MaxBytes counts subjects, headers and bodies. The message that reaches it is the last.
	MaxBytes int `json:"max_bytes,omitempty"`
	// CountPending makes a GetNext count those that it leaves.
	CountPending bool `json:"count_pending,omitempty"`
}

// Found is the answer to a Get.
type Found struct {
	// List is in order of seq, and empty if there is no such message.
	List []Message `json:"list"`
	// Pending counts the messages after those that would also have done.
	Pending uint64 `json:"pending,omitempty"`
	// UpTo is the last seq that a GetLastOfEach considered.
	UpTo queue.Seq `json:"up_to,omitempty"`
}

func (f *Found) rawFields() []*[]byte { return rawFieldsOfList(f.List) }

var opGet = newOperation("getting a message", looks, (*answerer).get)

// Get returns messages of the named queue, as they all were at one moment.
func (e *Engine) Get(ctx context.Context, name string, get Get) (Found, error) {
	return opGet.call(ctx, e, name, get)
}

func (a *answerer) get(ctx context.Context, q queueRef, get Get) (found Found, err error) {
	if err := queue.CheckPatterns(get.Subjects); err != nil {
		return found, err
	}
	err = whileReclaimed(func() error {
		var listed []queue.Listed
		listed, found, err = a.partition.lookUp(ctx, q.ID, &get)
		if err != nil {
			return err
		}
		return found.read(a.partition, listed, min(cmp.Or(get.MaxBytes, maxReadBytes), maxReadBytes))
	})
	return found, err
}

// quick reports whether the get's message can be looked up in the state itself, with no snapshot.
func (g *Get) quick() bool {
	return g.Kind == GetSeq || g.Kind == GetLast && len(g.Subjects) == 1 && queue.IsLiteral(g.Subjects[0])
}

// lookUpQuickly is called with the lock held. The Seq is zero if there is no such message.
func (g *Get) lookUpQuickly(state *queue.State, id queue.ID) (queue.Listed, error) {
	if g.Kind == GetSeq {
		return state.At(id, g.Seq)
	}
	return state.LastOn(id, g.Subjects[0])
}

// findOne is for a quick get.
func (p *partition) findOne(id queue.ID, get *Get) (one queue.Listed, err error) {
	err = p.Find(func(state *queue.State) (err error) {
		one, err = get.lookUpQuickly(state, id)
		return err
	})
	return one, err
}

// lookUp returns the messages to read, and all of the answer but its List.
func (p *partition) lookUp(ctx context.Context, id queue.ID, get *Get) (listed []queue.Listed, found Found, err error) {
	if get.quick() {
		one, err := p.findOne(id, get)
		return listIfFound(one), found, err
	}
	snapshot, err := p.snapshot(id, get.Subjects)
	if err != nil {
		return nil, found, err
	}
	switch get.Kind {
	case GetLast:
		return listIfFound(snapshot.Last()), found, nil
	case GetNext:
		return p.lookUpNext(ctx, snapshot, get)
	case GetLastOfEach:
		return p.lookUpLastOfEach(ctx, snapshot, get)
	}
	return nil, found, errMalformedCall
}

func listIfFound(one queue.Listed) []queue.Listed {
	if one.Seq == 0 {
		return nil
	}
	return []queue.Listed{one}
}

func (p *partition) lookUpNext(ctx context.Context, snapshot *queue.Snapshot, get *Get) (listed []queue.Listed, found Found, err error) {
	from, err := p.resolve(ctx, snapshot, Point{Seq: get.Seq, Time: get.Time})
	if err != nil {
		return nil, found, err
	}
	listed = snapshot.First(from, min(max(get.Limit, 1), maxGetMessages))
	if get.CountPending && len(listed) > 0 {
		found.Pending = snapshot.Count(listed[len(listed)-1].Seq + 1)
	}
	return listed, found, nil
}

func (p *partition) lookUpLastOfEach(ctx context.Context, snapshot *queue.Snapshot, get *Get) (listed []queue.Listed, found Found, err error) {
	found.UpTo = cmp.Or(get.UpTo.Seq, snapshot.End()-1)
	if get.UpTo.Time != 0 {
		next, err := p.resolve(ctx, snapshot, Point{Time: get.UpTo.Time})
		if err != nil {
			return nil, found, err
		}
		found.UpTo = next - 1
	}
	listed, fits := snapshot.LastOfEach(found.UpTo, MaxLastOfEach)
	if !fits {
		return nil, found, refusal.Limit.Errorf("more than %d subjects match; ask for fewer at once", MaxLastOfEach)
	}
	listed = slices.DeleteFunc(listed, func(l queue.Listed) bool { return l.Seq < get.Seq })
	if get.Limit > 0 && len(listed) > get.Limit {
		listed, found.Pending = listed[:get.Limit], uint64(len(listed)-get.Limit)
	}
	return listed, found, nil
}

// read fills the List. Those that there is no room for are pending.
func (f *Found) read(p *partition, listed []queue.Listed, room int) error {
	refs := refsWithin(listed, room)
	if len(refs) < len(listed) {
		refs = append(refs, listed[len(refs)].Ref)
	}
	_, err := p.Read(refs, func(i int, m *queue.Message) error {
		if room <= 0 && i > 0 {
			return errEnough
		}
		room -= len(m.Subject) + listed[i].Size
		f.List = append(f.List, messageOf(&listed[i], m).clone())
		return nil
	})
	f.Pending += uint64(len(listed) - len(f.List))
	return unlessEnough(err)
}
