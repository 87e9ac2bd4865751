package queue

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// shelf is a queue with no group beside a plain map of what it keeps.
type shelf struct {
	*rig
	random   *rand.Rand
	subjects map[Seq]string
	times    map[Seq]Instant
	last     Seq
}

func newShelf(t require.TestingT, seed uint64) *shelf {
	r := newRig(t, func(def *Definition) { def.Groups, def.Retain, def.OwnSubject = nil, queueconf.Forever, "own" })
	return &shelf{rig: r, random: rand.New(rand.NewPCG(seed, 0)), subjects: map[Seq]string{}, times: map[Seq]Instant{}}
}

func (s *shelf) anySubject() string {
	if s.random.IntN(10) == 0 {
		return "own"
	}
	return fmt.Sprintf("%c.%d", 'a'+s.random.IntN(3), s.random.IntN(12))
}

func (s *shelf) anyPatterns() (patterns []string) {
	for range s.random.IntN(3) {
		patterns = append(patterns, []string{s.anySubject(), s.anySubject(), "a.*", "*.1", "*.>", "*", ">"}[s.random.IntN(7)])
	}
	return patterns
}

func (s *shelf) anySeq() Seq { return Seq(s.random.IntN(int(s.last) + 3)) }

// matching returns the kept messages from a seq on, in order.
func (s *shelf) matching(patterns []string, from Seq) []Seq {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.subjects)), func(seq Seq) bool {
		overlaps := func(pattern string) bool { return names.Overlap(pattern, s.subjects[seq]) }
		return seq < from || len(patterns) > 0 && !slices.ContainsFunc(patterns, overlaps)
	})
}

// lasts returns each subject's last among some messages.
func (s *shelf) lasts(seqs []Seq) []Seq {
	last := map[string]Seq{}
	for _, seq := range seqs {
		last[s.subjects[seq]] = seq
	}
	return slices.Sorted(maps.Values(last))
}

// change does something to the queue, and returns the seq of a new message or zero.
func (s *shelf) change() Seq {
	switch choice := s.random.IntN(100); {
	case choice == 0:
		s.commit(PurgeRecord(testQueue))
		clear(s.subjects)
	case choice < 15:
		first := s.anySeq()
		seqs := seqsBetween(first, first+Seq(s.random.IntN(40)))
		s.commit(DeleteRecord(testQueue, seqs))
		maps.DeleteFunc(s.subjects, func(seq Seq, _ string) bool { return slices.Contains(seqs, seq) })
	default:
		s.last += Seq(1 + s.random.IntN(2)*s.random.IntN(60))
		s.now += Instant(s.random.IntN(900_000) - 300_000) // times need not rise
		subject, m := s.anySubject(), Message{Terms: Terms{AtSeq: s.last}}
		if choice < 25 {
			m.Rollup = RollupSubject
			maps.DeleteFunc(s.subjects, func(_ Seq, other string) bool { return other == subject })
		}
		m.Subject, s.subjects[s.last], s.times[s.last] = []byte(subject), subject, s.now
		require.Equal(s.t, Done, s.putMessage("", m).Outcome)
		s.settle()
		return s.last
	}
	return 0
}

func seqsOfListed(list ...Listed) (seqs []Seq) {
	for _, l := range list {
		if l.Seq != 0 {
			seqs = append(seqs, l.Seq)
		}
	}
	return seqs
}

func same(t *testing.T, want, got []Seq, what ...any) {
	t.Helper()
	require.True(t, slices.Equal(want, got), "%v: want %v, got %v", what, want, got)
}

func TestASnapshotFindsWhatAPlainSearchDoes(t *testing.T) {
	for seed := range uint64(6) {
		s := newShelf(t, seed)
		for range 60 {
			for range 5 {
				s.change()
			}
			patterns, at := s.anyPatterns(), s.anySeq()
			snapshot, err := s.state.Snapshot(testQueue, patterns)
			require.NoError(t, err)
			all, later := s.matching(patterns, 0), s.matching(patterns, at)
			earlier := all[:len(all)-len(s.matching(patterns, at+1))]

			same(t, later[:min(len(later), 7)], seqsOfListed(snapshot.First(at, 7)...), seed, patterns)
			require.EqualValues(t, len(later), snapshot.Count(at))
			same(t, all[max(len(all)-1, 0):], seqsOfListed(snapshot.Last()), seed, patterns)
			lasts, _ := snapshot.LastOfEach(at, 100)
			same(t, s.lasts(earlier), seqsOfListed(lasts...), seed, patterns)
			same(t, earlier, slices.Collect(snapshot.Oldest(at+1, 0)), seed, patterns)
			same(t, all[:max(len(all)-3, 0)], slices.Collect(snapshot.Oldest(0, 3)), seed, patterns)
			s.checkCounts(t, snapshot, all)
			s.checkSince(t, snapshot)
		}
	}
}

func (s *shelf) checkCounts(t *testing.T, snapshot *Snapshot, chosen []Seq) {
	want := map[string]uint64{}
	for _, seq := range chosen {
		want[s.subjects[seq]]++
	}
	counts, subjects := snapshot.Counts("b")
	require.Equal(t, len(want), subjects)
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if name > "b" {
			require.Equal(t, SubjectCount{name, want[name]}, counts[0])
			counts = counts[1:]
		}
	}
	require.Empty(t, counts)

	var gaps []Seq
	if kept := s.matching(nil, 0); len(kept) > 0 {
		gaps = slices.DeleteFunc(seqsBetween(kept[0], s.last), func(seq Seq) bool { return s.subjects[seq] != "" })
	}
	same(t, gaps[:min(len(gaps), 500)], snapshot.Gaps(500))
}

func (s *shelf) checkSince(t *testing.T, snapshot *Snapshot) {
	at, want := s.now-Instant(s.random.IntN(20_000_000)), snapshot.End()
	for _, seq := range slices.Backward(s.matching(nil, 0)) {
		if s.times[seq] >= at {
			want = seq
		}
	}
	for from := Seq(0); ; {
		doubtful, sure := snapshot.Since(at, from)
		if i := slices.IndexFunc(doubtful, func(ref Ref) bool { return s.read(ref.Location).Time >= at }); i >= 0 {
			sure = doubtful[i].Seq
		}
		if sure != 0 {
			require.Equal(t, want, sure)
			return
		}
		from = doubtful[len(doubtful)-1].Seq + 1
	}
}

// watched is a reader beside what it should have ahead of it.
type watched struct {
	wants   Wants
	opening *Opening
	reader  *Reader
	ahead   []Seq
	woken   bool
}

func (s *shelf) watch(share *ReaderShare) *watched {
	kind := s.random.IntN(4)
	w := &watched{wants: Wants{Subjects: s.anyPatterns(), From: s.anySeq() * Seq(s.random.IntN(2)), Last: kind == 0, LastPerSubject: kind == 1}}
	w.ahead = s.matching(w.wants.Subjects, w.wants.From)
	switch {
	case w.wants.Last:
		w.ahead = w.ahead[max(len(w.ahead)-1, 0):]
	case w.wants.LastPerSubject:
		w.ahead = s.lasts(w.ahead)
	}
	var err error
	w.opening, err = s.state.OpenReader(testQueue, w.wants, share, func() { w.woken = true })
	require.NoError(s.t, err)
	return w
}

func TestReadersAlwaysKnowWhatIsAheadOfThem(t *testing.T) {
	for seed := range uint64(6) {
		s, share := newShelf(t, seed), &ReaderShare{}
		var all []*watched
		for range 300 {
			added := s.change()
			for _, w := range all {
				matches := added != 0 && added >= w.wants.From && len(s.matching(w.wants.Subjects, added)) > 0
				if matches {
					w.ahead = append(w.ahead, added)
				}
				require.Equal(t, matches, w.woken, "only a message that it matches wakes a reader")
				w.ahead, w.woken = slices.DeleteFunc(w.ahead, func(seq Seq) bool { return s.subjects[seq] == "" }), false
				w.step(t, s.random)
			}
			if s.random.IntN(5) == 0 {
				all = append(all, s.watch(share))
			}
			if len(all) > int(3+4*seed) && all[0].reader != nil {
				all[0].reader.Close()
				all = all[1:]
			}
		}
		s.state.EndReaders(ErrNoQueue)
		require.Zero(t, *share)
		require.Nil(t, s.state.queues[testQueue].readers)
	}
}

// step finishes opening the reader, or has it read a little, or does nothing.
func (w *watched) step(t *testing.T, random *rand.Rand) {
	if w.reader == nil {
		if random.IntN(6) > 0 {
			return
		}
		var err error
		w.opening.Search()
		w.reader, _, err = w.opening.Finish()
		require.NoError(t, err)
	}
	require.EqualValues(t, len(w.ahead), w.reader.Pending(), "%+v", w.wants)
	if random.IntN(10) > 0 {
		return
	}
	limit := 1 + random.IntN(20)
	refs, err := w.reader.Next(nil, limit, 1<<20)
	require.NoError(t, err)
	require.Len(t, refs, min(limit, len(w.ahead)))
	for i, ref := range refs {
		require.Equal(t, w.ahead[i], ref.Seq)
	}
	if taken := random.IntN(len(refs) + 1); taken > 0 {
		w.reader.Pass(refs[taken-1].Seq)
		w.ahead = w.ahead[taken:]
	}
}

func (r *rig) openReader(wants Wants, share *ReaderShare) (*Reader, error) {
	opening, err := r.state.OpenReader(testQueue, wants, share, func() {})
	if err != nil {
		return nil, err
	}
	opening.Search()
	reader, _, err := opening.Finish()
	return reader, err
}

func TestReadersAreBounded(t *testing.T) {
	r := newShelf(t, 0).rig
	_, err := r.openReader(Wants{}, &ReaderShare{readers: MaxPartitionReaders})
	require.ErrorIs(t, err, refusal.Limit)

	share := &ReaderShare{chunks: maxListedChunks}
	stalled, err := r.openReader(Wants{Subjects: []string{"a"}}, share)
	require.NoError(t, err)
	prompt, err := r.openReader(Wants{Subjects: []string{"a"}}, share)
	require.NoError(t, err)
	for n := range chunkNumber(fewListedChunks + 1) {
		r.putMessage("", Message{Subject: []byte("a"), Terms: Terms{AtSeq: n.seq(1)}})
		prompt.Pass(n.seq(1))
	}
	_, err = stalled.Next(nil, 1, 1)
	require.ErrorIs(t, err, refusal.Limit)
	_, err = r.openReader(Wants{Subjects: []string{"a"}}, share)
	require.ErrorIs(t, err, refusal.Limit)
	_, err = prompt.Next(nil, 1, 1)
	require.NoError(t, err, "one that keeps up goes on")

	r.commit(DropRecord(testQueue, r.def.Revision))
	_, err = prompt.Next(nil, 1, 1)
	require.ErrorIs(t, err, ErrNoQueue)
	require.Equal(t, ReaderShare{chunks: maxListedChunks}, *share)
}

// stocked returns a state with many messages, on some subjects in turn, and ten to a millisecond.
// With -short it has a hundredth as many.
func stocked(b *testing.B, count, subjects int) (*State, Instant) {
	r := newShelf(b, 0).rig
	if testing.Short() {
		count /= 100
	}
	q := r.state.queues[testQueue]
	for i := range count {
		m := Message{Time: r.now.Add(time.Duration(i) * 100 * time.Microsecond), Subject: fmt.Appendf(nil, "s.%d", i%subjects)}
		q.add(q.backlog.next, &m, Location{Address: r.next})
	}
	return r.state, q.lastTime
}

func BenchmarkSeekByTimeIn20Million(b *testing.B) {
	state, last := stocked(b, 20_000_000, 1)
	for b.Loop() {
		snapshot, _ := state.Snapshot(testQueue, nil)
		if doubtful, _ := snapshot.Since(last-Instant(time.Second), 0); len(doubtful) == 0 {
			b.Fatal("no message has that time")
		}
	}
}

func BenchmarkNewReaderOfOneSubjectInAThousand(b *testing.B) {
	state, _ := stocked(b, 1_000_000, 1000)
	r := &rig{state: state}
	for _, pattern := range []string{"s.500", "*.500"} {
		b.Run(pattern, func(b *testing.B) {
			for b.Loop() {
				reader, err := r.openReader(Wants{Subjects: []string{pattern}}, &ReaderShare{})
				require.NoError(b, err)
				require.NotZero(b, reader.Pending())
				reader.Close()
			}
		})
	}
}
