//go:build long

package itests

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
)

// pipeline is an order pipeline on three processes, whose primaries are killed as it runs.
type pipeline struct {
	*Processes
	t            *testing.T
	events, jobs clientQueue
	// owed has the bodies that each group of the events should get, in order.
	owed map[string][]string
}

const bulkJobs, urgentJobs = 100_000, 20

var eventFilters = map[string]string{"billing": "orders.*.paid", "shipping": "orders.eu.>", "audit": "orders.>"}

func TestLongAnOrderPipelineRunsThroughKills(t *testing.T) {
	p := &pipeline{Processes: StartProcesses(t, 3), t: t, owed: map[string][]string{}}
	c := newClient(t, p.Conn)
	p.events, p.jobs = clientQueue{c, t, "events"}, clientQueue{c, t, "jobs"}
	ctx := t.Context()
	// A delivery that a kill takes with it comes again after the AckWait.
	policy := client.Policy{AckWait: 2 * time.Second}
	var groups []client.Group
	for name, filter := range eventFilters {
		groups = append(groups, client.Group{Name: name, Filters: []string{filter}})
	}
	require.NoError(t, c.CreateQueue(ctx, "events", client.Settings{Subjects: []string{"orders.>"}, Retain: 24 * time.Hour, Policy: policy}, groups...))
	require.NoError(t, c.CreateQueue(ctx, "jobs", client.Settings{Policy: policy}))

	night := p.scheduleJobs()
	p.eventsFanOut()
	p.urgentJobsPassBulkOnes()
	p.aDelayedJobIsCancelledAndTheNightlyOneFiresOnce(night)
	p.oneGroupReplaysTheLastHour()
	p.AwaitHealthy()
}

// killPrimary kills a queue's primary, does something while it is down, and starts it again.
func (p *pipeline) killPrimary(queue string, meanwhile func()) {
	primary := p.Primary(queue)
	primary.Kill()
	meanwhile()
	p.Start(primary)
	p.AwaitAvailable(p.Nodes...)
}

// scheduleJobs sets the nightly job for a time of day that comes soon, and returns that.
func (p *pipeline) scheduleJobs() time.Time {
	zone, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(p.t, err)
	night := time.Now().Add(5 * time.Second).Truncate(time.Second).In(zone)
	require.NoError(p.t, p.jobs.CreateQueue(p.t.Context(), "reports", client.Settings{}))
	require.NoError(p.t, p.jobs.AddSchedule(p.t.Context(), "reports", client.Schedule{
		Name: "nightly", Cron: night.Format("5 4 15") + " * * *", TimeZone: zone.String(), Message: client.Message{Body: []byte("sales")},
	}))
	p.jobs.send(
		client.Message{ID: "remind-41", Body: []byte("cancelled"), Delay: time.Hour},
		client.Message{ID: "remind-42", Body: []byte("reminder"), Delay: time.Hour},
	)
	return night
}

func (p *pipeline) eventsFanOut() {
	producer, err := p.events.Producer("events", client.ProducerOptions{StopOnError: true})
	require.NoError(p.t, err)
	put := func(from, to int) {
		for i := from; i < to; i++ {
			region, kind, body := []string{"eu", "us"}[i%2], []string{"placed", "paid", "sent"}[i%3], strconv.Itoa(i)
			_, err := producer.PutAsync(p.t.Context(), client.Message{Subject: "orders." + region + "." + kind, Body: []byte(body)})
			require.NoError(p.t, err)
			for group, matches := range map[string]bool{"billing": kind == "paid", "shipping": region == "eu", "audit": true} {
				if matches {
					p.owed[group] = append(p.owed[group], body)
				}
			}
		}
	}
	put(0, 3000)
	p.killPrimary("events", func() {
		put(3000, 6000)
		require.NoError(p.t, producer.Flush(p.t.Context()))
	})
	for group, want := range p.owed {
		require.Equal(p.t, want, p.events.drain(group), group)
	}
	info := p.events.info()
	require.Equal(p.t, []uint64{6000, 6000}, []uint64{info.Messages, info.Retained})
}

func (p *pipeline) urgentJobsPassBulkOnes() {
	ctx := p.t.Context()
	p.jobs.put(slices.Repeat([]string{"bulk"}, bulkJobs)...)
	for i := range urgentJobs {
		p.jobs.send(client.Message{Body: fmt.Append(nil, "urgent ", i), Priority: 9})
	}
	p.killPrimary("jobs", func() {
		first, err := p.jobs.Fetch(ctx, "jobs", client.FetchOptions{Max: urgentJobs, Wait: Patience})
		require.NoError(p.t, err)
		require.Len(p.t, first, urgentJobs)
		for i, d := range first {
			require.Equal(p.t, fmt.Sprint("urgent ", i), string(d.Body))
		}
		require.NoError(p.t, p.jobs.Confirm(ctx, first...))
	})

	// The bulk jobs are all done, though their primary is killed halfway.
	done, halfway, finished := map[uint64]bool{}, make(chan struct{}), make(chan error, 1)
	working, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		finished <- p.jobs.Consume(working, "jobs", func(_ context.Context, d *client.Delivery) error {
			if string(d.Body) != "bulk" {
				p.t.Errorf("job %d, %q, is not due", d.Seq, d.Body)
			}
			if !done[d.Seq] && len(done) == bulkJobs/2 {
				close(halfway)
			}
			done[d.Seq] = true
			return nil
		}, client.ConsumeOptions{})
	}()
	select {
	case <-halfway:
	case err := <-finished:
		p.t.Fatalf("the consumer ended early: %v", err)
	case <-time.After(Patience):
		p.t.Fatal("the consumer makes no progress")
	}
	p.killPrimary("jobs", func() {
		Eventually(p.t, func() error {
			info := p.jobs.info()
			return Unless(info.Messages == 2, "%+v", info.Groups)
		})
	})
	stop()
	require.NoError(p.t, <-finished)
	require.Len(p.t, done, bulkJobs)
}

func (p *pipeline) aDelayedJobIsCancelledAndTheNightlyOneFiresOnce(night time.Time) {
	ctx, reports := p.t.Context(), clientQueue{p.jobs.Client, p.t, "reports"}
	found := p.jobs.list(p.jobs.Find(ctx, "jobs", client.Query{Group: "default", ID: "remind-41"}))
	require.Len(p.t, found, 1)
	require.Equal(p.t, client.StateDelayed, found[0].State)
	require.WithinDuration(p.t, found[0].Time.Add(time.Hour), found[0].Due, time.Second)
	deleted, err := p.jobs.DeleteMessages(ctx, "jobs", found[0].Seq)
	require.NoError(p.t, err)
	require.Equal(p.t, uint64(1), deleted)

	Eventually(p.t, func() error { return Unless(reports.info().LastSeq > 0, "the nightly job has not fired") })
	p.killPrimary("reports", func() {
		require.Equal(p.t, []string{"reminder"}, p.jobs.find(client.Query{}))
		require.Equal(p.t, []string{"sales"}, reports.drain(""))
		schedules, err := reports.Schedules(ctx, "reports")
		require.NoError(p.t, err)
		require.True(p.t, night.Add(24*time.Hour).Equal(schedules[0].Next), "it fires next at %s", schedules[0].Next)
	})
	require.Equal(p.t, uint64(1), reports.info().LastSeq)
}

func (p *pipeline) oneGroupReplaysTheLastHour() {
	sh := newShell(p.t, p.URLs())
	sh.run("group seek events billing --to 1h")
	p.killPrimary("events", func() {
		for _, g := range p.events.info().Groups {
			want := map[string]int{"billing": len(p.owed["billing"])}[g.Name]
			require.EqualValues(p.t, want, g.Ready+g.Delayed+g.InFlight+g.Blocked+g.Dead, g.Name)
		}
		require.Equal(p.t, p.owed["billing"], p.events.drain("billing"))
	})
	for group := range p.owed {
		require.Empty(p.t, p.events.ready(group), group)
	}
	require.Equal(p.t, p.owed["shipping"], strings.Fields(sh.run("replay events --from 1h --subject orders.eu.>")))

	// A time in the middle leaves out what came before it.
	middle := p.events.list(p.events.Find(p.t.Context(), "events", client.Query{From: 6000}))[0].Time
	seq, err := p.events.SeekGroup(p.t.Context(), "events", "audit", client.Point{Time: middle})
	require.NoError(p.t, err)
	require.Greater(p.t, seq, uint64(1))
	require.Equal(p.t, p.owed["audit"][seq-1:], p.events.drain("audit"))
}
