package web

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/triage"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// An overview is used for minOverviewLife, or for lifePerQueue for each queue if that is longer.
	minOverviewLife = 900 * time.Millisecond
	lifePerQueue    = 200 * time.Microsecond
	// overviewGrace is how much longer it is given to those who should not wait for the next.
	overviewGrace = 5 * time.Second
)

// row is a queue's line on the page. If its primary has stopped answering, it has the last
// counts that this node learnt.
type row struct {
	wire.QueueSummary
	// ID tells a queue from an earlier one of the same name.
	ID       queue.ID  `json:"id"`
	FirstSeq queue.Seq `json:"first_seq,omitempty"`
	LastSeq  queue.Seq `json:"last_seq,omitempty"`
	// CountedAt is zero if there are no counts.
	CountedAt time.Time `json:"counted_at,omitzero"`

	lowerName string
}

func (r *row) silent() bool { return len(r.Trouble) > 0 && r.Trouble[0].Kind == wire.TroubleNoAnswer }

// overview is all the queues at one moment. It never changes.
type overview struct {
	byName []*row
	// sorted gives the rows in each order, and sorts them at its first call.
	sorted   map[order]func() []*row
	troubled map[wire.Severity]int
	// uncounted is how many queues may lack flags, although their primaries answered.
	uncounted int
	expires   time.Time
}

func newOverview(queues []engine.ListedQueue, asked time.Time, before *overview) *overview {
	o := &overview{
		sorted: map[order]func() []*row{}, troubled: map[wire.Severity]int{},
		expires: time.Now().Add(max(minOverviewLife, time.Duration(len(queues))*lifePerQueue)),
	}
	for _, q := range queues {
		r := &row{QueueSummary: triage.Summary(q), ID: q.ID, lowerName: strings.ToLower(q.Name)}
		if q.Vitals != nil {
			r.FirstSeq, r.LastSeq, r.CountedAt = q.Vitals.FirstSeq, q.Vitals.LastSeq, asked
		} else if last := before.find(q.Name); last != nil && last.ID == q.ID {
			r.Messages, r.Bytes, r.Retained, r.Owed = last.Messages, last.Bytes, last.Retained, last.Owed
			r.FirstSeq, r.LastSeq, r.CountedAt = last.FirstSeq, last.LastSeq, last.CountedAt
		}
		if len(r.Trouble) > 0 {
			o.troubled[r.Trouble[0].Severity]++
		}
		if q.Vitals != nil && q.Vitals.Owed == nil {
			o.uncounted++
		}
		o.byName = append(o.byName, r)
	}
	for name, compare := range orders {
		o.sorted[name] = sync.OnceValue(func() []*row { return slices.SortedFunc(slices.Values(o.byName), compare) })
	}
	return o
}

// find returns the named queue's row, or nil.
func (o *overview) find(name string) *row {
	if i, found := slices.BinarySearchFunc(o.byName, name, func(r *row, name string) int { return strings.Compare(r.Name, name) }); found {
		return o.byName[i]
	}
	return nil
}

// overviews shares the latest overview among all open pages, so that however many there are,
// and whatever they search for, the primaries are asked no more often. Nothing is asked while none is open.
type overviews struct {
	list func(context.Context) ([]engine.ListedQueue, error)

	// making has an item while the next is made.
	making chan struct{}
	latest atomic.Pointer[overview]
}

func newOverviews(list func(context.Context) ([]engine.ListedQueue, error)) *overviews {
	s := &overviews{list: list, making: make(chan struct{}, 1)}
	s.latest.Store(&overview{})
	return s
}

// recent returns the latest overview, or nil if that is too old to be shown.
func (s *overviews) recent() *overview {
	if o := s.latest.Load(); time.Since(o.expires) < overviewGrace {
		return o
	}
	return nil
}

// get makes the next overview if that is due. A caller with a reader waiting gives atOnce, and
// leaves that to the next poll.
func (s *overviews) get(ctx context.Context, atOnce bool) (*overview, error) {
	recent := s.recent()
	if atOnce && recent != nil {
		return recent, nil
	}
	select {
	case s.making <- struct{}{}:
	default:
		if recent != nil {
			return recent, nil
		}
		s.making <- struct{}{}
	}
	defer func() { <-s.making }()
	before, asked := s.latest.Load(), time.Now()
	if asked.Before(before.expires) {
		return before, nil
	}
	// Others will be shown this, so a page that closes must not make primaries look silent.
	// The list bounds its own waits.
	queues, err := s.list(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	o := newOverview(queues, asked, before)
	s.latest.Store(o)
	return o, nil
}
