package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
)

func (r *rig) putSchedule(subject string, in time.Duration) Result {
	return r.putMessage("", Message{Subject: []byte(subject), Schedule: ScheduleFrom(r.now.Add(in)), Terms: Terms{Rollup: RollupSubject}})
}

func (r *rig) addNamed(name, body string, in time.Duration) Outcome {
	return r.commit(ScheduleRecord(testQueue, &NamedSchedule{Name: name, Body: []byte(body), Created: r.now, Next: r.now.Add(in)})).Outcome
}

// due lets some time pass, and returns what is then due.
func (r *rig) due(after time.Duration) []Due {
	r.pass(after)
	due, _ := r.state.TakeDue(r.now)
	return due
}

// firing is the message that is put for something that is due.
func firing(d Due, next Instant) Message {
	m := Message{Subject: []byte("out"), Terms: Terms{Occasion: d.Occasion(next)}}
	if d.Subject != "" {
		m.Subject, m.TTL, m.Marker = []byte(d.Subject), d.MarkerTTL, true
	}
	return m
}

func (r *rig) fire(d Due, next Instant) Outcome { return r.putMessage("", firing(d, next)).Outcome }

func (r *rig) kept() int64 { return r.state.queues[testQueue].backlog.messages }

func retainForever(def *Definition) { def.Retain = queueconf.Forever }

func TestAFiringIsStoredOnceWhoeverTries(t *testing.T) {
	for name, add := range map[string]func(*rig){
		"a message": func(r *rig) { r.putSchedule("plan", time.Minute) },
		"named":     func(r *rig) { r.addNamed("plan", "", time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, retainForever)
			add(r)
			require.Empty(t, r.due(59*time.Second))
			first := r.due(time.Second)
			require.Len(t, first, 1)

			r.restart()
			r.failOver()
			again := r.due(0)
			require.Equal(t, first, again)
			require.Equal(t, Done, r.fire(first[0], r.now.Add(time.Hour)))
			require.Equal(t, NotOwed, r.fire(again[0], r.now.Add(time.Hour)))

			r.restart()
			r.failOver()
			require.Empty(t, r.due(59*time.Minute))
			require.Len(t, r.due(time.Minute), 1)
		})
	}
}

func TestWhatEndsAScheduleThatIsAMessage(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rig)
		kept int64
	}{
		"its last firing": {func(r *rig) { require.Equal(t, Done, r.fire(r.due(time.Minute)[0], Never)) }, 0},
		"a delete":        {func(r *rig) { r.commit(DeleteRecord(testQueue, []Seq{1})) }, 0},
		"a purge":         {func(r *rig) { r.commit(PurgeRecord(testQueue)) }, 0},
		"a plain message": {func(r *rig) { r.putMessage("", Message{Subject: []byte("plan")}) }, 0},
		"a later one":     {func(r *rig) { r.putSchedule("plan", 24*time.Hour) }, 1},
		"a cancel":        {func(r *rig) { r.putMessage("", Message{Terms: Terms{Occasion: Cancelling([]byte("plan"))}}) }, 0},
		"max_age":         {func(r *rig) { r.redefine(func(def *Definition) { def.MaxAge = time.Second }); r.pass(time.Second) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			// The queue has no group and retains nothing, so it keeps only what is a schedule.
			r := newRig(t, func(def *Definition) { def.Groups = nil })
			r.putSchedule("plan", time.Minute)
			require.EqualValues(t, 1, r.kept())
			c.end(r)
			r.restart()
			require.Empty(t, r.due(time.Hour))
			require.Equal(t, c.kept, r.kept())
		})
	}
}

func TestAScheduleIsNeitherConfirmedAwayNorDroppedAsConfirmed(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxMessages, def.Retain = 2, time.Second })
	r.putSchedule("plan", time.Minute)
	for range 3 {
		r.say("g", ack, r.fetch("g", 10)...)
		r.put("job")
	}
	r.restart()
	require.Len(t, r.due(time.Minute), 1)
}

func TestOnlyAScheduleCanBeCancelled(t *testing.T) {
	r := newRig(t, nil)
	cancel := Message{Terms: Terms{Occasion: Cancelling([]byte("a"))}}
	require.Equal(t, Done, r.putMessage("", cancel).Outcome)
	r.putMessage("", Message{Subject: []byte("a")})
	require.Equal(t, NotSchedule, r.putMessage("", cancel).Outcome)
	require.EqualValues(t, 2, r.kept())
}

func TestAFiringWaitsForRoom(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxMessages = 1 })
	r.addNamed("plan", "", time.Second)
	r.put("job")
	require.Equal(t, TooManyMessages, r.fire(r.due(time.Second)[0], r.now.Add(time.Hour)))
	require.Empty(t, r.due(firingRetry-time.Second))
	r.say("g", ack, r.fetch("g", 1)...)
	require.Equal(t, Done, r.fire(r.due(time.Second)[0], r.now.Add(time.Hour)))
}

func TestNamedSchedules(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxAge = time.Second })
	require.Equal(t, Done, r.addNamed("plan", "a", time.Minute))
	require.Empty(t, r.fetch("g", 1))
	r.pass(30 * time.Second)
	require.Equal(t, Duplicate, r.addNamed("plan", "a", time.Minute))
	r.commit(PurgeRecord(testQueue))
	old := r.due(30 * time.Second)
	require.Len(t, old, 1)

	require.Equal(t, Done, r.addNamed("plan", "b", 0))
	require.Equal(t, NotOwed, r.fire(old[0], Never))
	require.EqualValues(t, 1, r.commit(UnscheduleRecord(testQueue, "plan")).Number)
	require.Zero(t, r.commit(UnscheduleRecord(testQueue, "plan")).Number)
	require.Empty(t, r.due(time.Hour))
	require.Nil(t, r.state.queues[testQueue].timers)
}

func TestSchedulesAreBounded(t *testing.T) {
	r := newRig(t, nil)
	r.state.agenda.scheduleLimit, r.replica.agenda.scheduleLimit = 1, 1
	require.Equal(t, Done, r.putSchedule("a", time.Hour).Outcome)
	require.Equal(t, TooManySchedules, r.putSchedule("b", time.Hour).Outcome)
	require.Equal(t, Done, r.putSchedule("a", time.Hour).Outcome)

	for i := range MaxNamedSchedules {
		require.Equal(t, Done, r.addNamed(fmt.Sprint(i), "", time.Hour))
	}
	require.Equal(t, TooManySchedules, r.addNamed("more", "", time.Hour))
	require.Equal(t, Done, r.addNamed("0", "other", time.Hour))
	r.restart()
	require.Equal(t, r.state.agenda.namedBytes, r.replica.agenda.namedBytes)
	r.commit(DropRecord(testQueue, r.def.Revision))
	require.Zero(t, r.state.agenda.namedBytes)
	require.Empty(t, r.due(time.Hour))
}

func TestSchedulesFireInOrderAndInTurns(t *testing.T) {
	r := newRig(t, nil)
	const count = 2*dueStride + 10
	for i := range count {
		r.putSchedule(fmt.Sprint("plan.", i), time.Duration(count-i)*time.Second)
	}
	want := Seq(count)
	for due := r.due(time.Hour); len(due) > 0; due = r.due(0) {
		require.LessOrEqual(t, len(due), dueStride)
		for _, d := range due {
			require.Equal(t, want, d.Schedule.Seq)
			require.Equal(t, Done, r.fire(d, Never))
			want--
		}
	}
	require.Zero(t, want)
}

func TestMarkers(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Retain, def.MarkerTTL = queueconf.Forever, time.Minute })
	for _, subject := range []string{"gone", "back", "stays"} {
		r.putMessage("", Message{Subject: []byte(subject), TTL: time.Second})
	}
	r.putMessage("", Message{Subject: []byte("stays")})
	r.pass(time.Second)
	r.restart()
	r.failOver()
	due := r.due(0)
	require.Len(t, due, 2)

	r.putMessage("", Message{Subject: []byte("back")})
	require.Equal(t, []Outcome{Done, NotOwed, NotOwed}, []Outcome{r.fire(due[0], Never), r.fire(due[0], Never), r.fire(due[1], Never)})
	require.EqualValues(t, 3, r.kept())
	require.Empty(t, r.due(time.Minute), "a marker's own expiry is owed none")
	require.EqualValues(t, 2, r.kept())
}

func TestABackupCarriesSchedulesAndMarkers(t *testing.T) {
	settings := func(def *Definition) { def.Groups, def.Retain, def.MarkerTTL = nil, time.Hour, time.Minute }
	from := newRig(t, settings)
	from.putSchedule("plan", time.Second)
	from.addNamed("named", "body", 2*time.Minute)
	require.Equal(t, Done, from.fire(from.due(time.Second)[0], from.now.Add(time.Minute)))
	from.putMessage("", Message{Subject: []byte("brief"), TTL: time.Second})
	from.pass(time.Second)
	items, err := ReadItems(from.export())
	require.NoError(t, err)

	to := newRig(t, func(def *Definition) { settings(def); def.Restoring = true })
	to.now = from.now
	for _, item := range items {
		require.Equal(t, Done, to.commit(item.AppendRecord(nil, testQueue)).Outcome)
		to.restart()
	}
	require.Empty(t, to.due(0))
	to.redefine(func(def *Definition) { def.Restoring = false })
	var fired []string
	for range 3 {
		due := to.due(0)
		require.Len(t, due, 1)
		require.Equal(t, Done, to.fire(due[0], Never))
		fired = append(fired, fmt.Sprint(due[0].Subject, due[0].Schedule.Seq, due[0].Named != nil))
		to.pass(time.Minute)
	}
	require.Equal(t, []string{"brief0 false", "1 false", "0 true"}, fired)
}
