package engine

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// The puts on their way through a partition's log may take what windowRate brings in the time of
	// one commit, within these bounds.
	leastWindow, largestWindow = 1 << 20, 16 << 20
	windowRate                 = 256 << 20
	// A narrow window costs large puts about a tenth of their rate. So it is loneFactor times as
	// wide while only one of the node's queues is in use.
	loneFactor = 8
	// leastTimings is how many commits are timed before the window goes by them.
	leastTimings = 8
	// intakeTurn is about how many bytes of a queue's waiting puts go before the next queue's.
	intakeTurn = 64 << 10
)

// appender is a storagemgr.Replica, as far as puts go.
type appender interface {
	AppendAsync(class storagemgr.Class, record []byte, done func(reply []byte, err error)) error
}

// intake passes a partition's puts to its log. The log, the link to each replica and the disk all
// serve in order, so a put waits for every byte that went before it. The intake gives them only
// enough to keep them busy. Further puts wait here, where queues take turns, and where one that has
// nothing in the log goes at once. The putShare bounds how many can wait.
type intake struct {
	log  appender
	uses *queueUses

	mu sync.Mutex
	// inLog counts the bytes that have been appended and not answered.
	inLog int
	// window is how many there may be. It follows commitTime: the least that a put has taken,
	// among the timings of those which found none before them.
	window, timings int
	commitTime      time.Duration
	// byQueue has the queues with a put in the log or waiting, and turns those with one waiting.
	byQueue map[queue.ID]*queueIntake
	turns   []*queueIntake
	// turnLeft is how much of its turn the first of turns has left.
	turnLeft int
	// spare is nil, or one that no queue has. With it, a queue that keeps running empty allocates none.
	spare *queueIntake
}

type queueIntake struct {
	id queue.ID
	// appended counts its records in the log.
	appended int
	waiting  []putRecord
}

// putRecord is the record of a put, or of a batch of them.
type putRecord struct {
	class storagemgr.Class
	data  *recordBuffer
	// done is called once, with no lock held.
	done func(reply []byte, err error)
}

// refusedRecord is one that the log has not taken.
type refusedRecord struct {
	done func(reply []byte, err error)
	err  error
}

func newIntake(log appender, uses *queueUses) *intake {
	return &intake{log: log, uses: uses, byQueue: map[queue.ID]*queueIntake{}, turnLeft: intakeTurn, window: leastWindow}
}

// add appends a record, now or after the queue's earlier ones. It takes the record's buffer over.
func (in *intake) add(id queue.ID, r putRecord) {
	in.uses.note(id)
	if err := in.appendOrHold(id, r); err != nil {
		r.done(nil, err)
	}
}

func (in *intake) appendOrHold(id queue.ID, r putRecord) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	q := in.queue(id)
	if len(q.waiting) == 0 && (q.appended == 0 || len(in.turns) == 0 && in.hasRoom()) {
		defer in.forgetIfIdle(q)
		return in.append(q, r)
	}
	if len(q.waiting) == 0 {
		in.turns = append(in.turns, q)
	}
	r.data = r.data.fitted()
	q.waiting = append(q.waiting, r)
	return nil
}

func (in *intake) queue(id queue.ID) *queueIntake {
	q := in.byQueue[id]
	if q != nil {
		return q
	}
	if q, in.spare = in.spare, nil; q == nil {
		q = &queueIntake{}
	}
	q.id, in.byQueue[id] = id, q
	return q
}

func (in *intake) forgetIfIdle(q *queueIntake) {
	if q.appended == 0 && len(q.waiting) == 0 {
		delete(in.byQueue, q.id)
		q.waiting, in.spare = nil, q
	}
}

func (in *intake) hasRoom() bool {
	return in.inLog < in.window || in.inLog < min(loneFactor*in.window, largestWindow) && !in.uses.several()
}

// append is called with the lock held, which keeps a queue's records in order.
func (in *intake) append(q *queueIntake, r putRecord) error {
	defer r.data.release()
	size, done := len(r.data.bytes), r.done
	var answered func(reply []byte, err error)
	if in.inLog > 0 {
		answered = func(reply []byte, err error) { in.answer(q, size, done, reply, err) }
	} else {
		began := time.Now()
		answered = func(reply []byte, err error) {
			in.noteCommitTime(time.Since(began))
			in.answer(q, size, done, reply, err)
		}
	}
	err := in.log.AppendAsync(r.class, r.data.bytes, answered)
	if err == nil {
		in.inLog, q.appended = in.inLog+size, q.appended+1
	}
	return err
}

// noteCommitTime goes by the least, since a wider window would itself make commits slower.
func (in *intake) noteCommitTime(took time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.timings == 0 || took < in.commitTime {
		in.commitTime = took
	}
	if in.timings++; in.timings >= leastTimings {
		in.window = min(max(int(in.commitTime.Seconds()*windowRate), leastWindow), largestWindow)
	}
}

func (in *intake) answer(q *queueIntake, size int, done func([]byte, error), reply []byte, err error) {
	refused := in.makeRoom(q, size, err)
	done(reply, err)
	refuseRecords(refused)
}

// makeRoom gives the room of an answered record to those that wait. If that record has failed they
// are refused instead, since the log is stuck or has another primary.
func (in *intake) makeRoom(answered *queueIntake, size int, failure error) (refused []refusedRecord) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.inLog, answered.appended = in.inLog-size, answered.appended-1
	in.forgetIfIdle(answered)
	if failure != nil && !errors.Is(failure, storagemgr.ErrNotPrimary) {
		failure = storagemgr.ErrBusy
	}
	return in.appendWaiting(failure, in.hasRoom)
}

// flush appends all that wait, whatever the window. A hand-over would otherwise refuse them.
func (in *intake) flush() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if refused := in.appendWaiting(nil, func() bool { return true }); len(refused) > 0 {
		go refuseRecords(refused) // the caller must not wait for a lock that an answer needs
	}
}

func refuseRecords(refused []refusedRecord) {
	for _, r := range refused {
		r.done(nil, r.err)
	}
}

// appendWaiting is called with the lock held. After a failure it refuses them all.
func (in *intake) appendWaiting(failure error, hasRoom func() bool) (refused []refusedRecord) {
	for len(in.turns) > 0 && (failure != nil || hasRoom()) {
		q, r := in.nextWaiting()
		err := failure
		if err == nil {
			err = in.append(q, r)
		}
		if err != nil {
			refused = append(refused, refusedRecord{r.done, err})
			in.forgetIfIdle(q)
		}
	}
	return refused
}

func (in *intake) nextWaiting() (*queueIntake, putRecord) {
	q := in.turns[0]
	r := q.waiting[0]
	q.waiting[0], q.waiting = putRecord{}, q.waiting[1:]
	in.turnLeft -= len(r.data.bytes)
	if in.turnLeft > 0 && len(q.waiting) > 0 {
		return q, r
	}
	in.turns[0], in.turns, in.turnLeft = nil, in.turns[1:], intakeTurn
	if len(q.waiting) > 0 {
		in.turns = append(in.turns, q)
	}
	return q, r
}

// usesMemory is how long a queue counts as in use after another has had a request.
const usesMemory = time.Minute

// queueUses tells whether more than one of a node's queues is in use.
type queueUses struct {
	began time.Time
	// last is the queue of the latest request, and severalUntil is counted from began.
	last         atomic.Uint64
	severalUntil atomic.Int64
}

func (u *queueUses) note(id queue.ID) {
	if u.last.Load() != uint64(id) && u.last.Swap(uint64(id)) != 0 {
		u.severalUntil.Store(int64(time.Since(u.began) + usesMemory))
	}
}

func (u *queueUses) several() bool { return int64(time.Since(u.began)) < u.severalUntil.Load() }
