//go:build long

package itests

import (
	"context"
	"fmt"
	"maps"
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
	// halfway is after the first half of the events was stored, and before the second was put.
	halfway time.Time
}

const orderEvents, bulkJobs, urgentJobs = 6000, 100_000, 20

// pipelinePolicy soon offers again a delivery that a kill takes with it.
var pipelinePolicy = client.Policy{AckWait: 2 * time.Second}

var eventFilters = map[string]string{"billing": "orders.*.paid", "shipping": "orders.eu.>", "audit": "orders.>"}

func TestLongAnOrderPipelineRunsThroughKills(t *testing.T) {
	p := &pipeline{Processes: StartProcesses(t, 3), t: t, owed: map[string][]string{}}
	c := newClient(t, p.Conn)
	p.events, p.jobs = clientQueue{c, t, "events"}, clientQueue{c, t, "jobs"}
	ctx := t.Context()
	var groups []client.Group
	for name, filter := range eventFilters {
		groups = append(groups, client.Group{Name: name, Filters: []string{filter}})
	}
	require.NoError(t, c.CreateQueue(ctx, "events", client.Settings{Subjects: []string{"orders.>"}, Retain: 24 * time.Hour, Policy: pipelinePolicy}, groups...))
	require.NoError(t, c.CreateQueue(ctx, "jobs", client.Settings{Policy: pipelinePolicy}))

	p.jobs.send(
		client.Message{ID: "remind-41", Body: []byte("cancelled"), Delay: time.Hour},
		client.Message{ID: "remind-42", Body: []byte("reminder"), Delay: time.Hour},
	)
	p.eventsFanOut()
	p.urgentJobsPassBulkOnes()
	p.aNightlyJobFiresOnce()
	p.aDelayedJobIsCancelledByItsID()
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
	put(0, orderEvents/2)
	require.NoError(p.t, producer.Flush(p.t.Context()))
	p.halfway = time.Now()
	put(orderEvents/2, orderEvents*3/4)
	p.killPrimary("events", func() {
		put(orderEvents*3/4, orderEvents)
		require.NoError(p.t, producer.Flush(p.t.Context()))
	})
	for group, want := range p.owed {
		require.Equal(p.t, want, p.events.finish(group, len(want)), group)
	}
	info := p.events.info()
	require.Equal(p.t, []uint64{orderEvents, orderEvents}, []uint64{info.Messages, info.Retained})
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

func (p *pipeline) aNightlyJobFiresOnce() {
	ctx, reports := p.t.Context(), clientQueue{p.jobs.Client, p.t, "reports"}
	zone, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(p.t, err)
	// The night is a time of day that comes soon. If it has passed by the time that it is set, it may mean tomorrow.
	var night time.Time
	for lead := 2 * time.Second; !time.Now().Before(night); lead *= 2 {
		if !night.IsZero() {
			require.NoError(p.t, reports.DeleteQueue(ctx, "reports"))
		}
		require.NoError(p.t, reports.CreateQueue(ctx, "reports", client.Settings{Policy: pipelinePolicy}))
		night = time.Now().Add(lead).Truncate(time.Second).In(zone)
		require.NoError(p.t, reports.AddSchedule(ctx, "reports", client.Schedule{
			Name: "nightly", Cron: night.Format("5 4 15") + " * * *", TimeZone: zone.String(), Message: client.Message{Body: []byte("sales")},
		}))
	}
	p.killPrimary("reports", func() { require.Equal(p.t, []string{"sales"}, reports.finish("default", 1)) })
	p.killPrimary("reports", func() {
		schedules, err := reports.Schedules(ctx, "reports")
		require.NoError(p.t, err)
		require.Equal(p.t, night.Add(24*time.Hour), schedules[0].Next.In(zone))
	})
	require.Equal(p.t, uint64(1), reports.info().LastSeq)
}

func (p *pipeline) aDelayedJobIsCancelledByItsID() {
	ctx := p.t.Context()
	found := p.jobs.list(p.jobs.Find(ctx, "jobs", client.Query{Group: "default", ID: "remind-41"}))
	require.Len(p.t, found, 1)
	require.Equal(p.t, client.StateDelayed, found[0].State)
	require.WithinDuration(p.t, found[0].Time.Add(time.Hour), found[0].Due, time.Second)
	deleted, err := p.jobs.DeleteMessages(ctx, "jobs", found[0].Seq)
	require.NoError(p.t, err)
	require.Equal(p.t, uint64(1), deleted)

	p.killPrimary("jobs", func() {
		require.Equal(p.t, []string{"reminder"}, p.jobs.find(client.Query{State: client.StateDelayed}))
		released, err := p.jobs.ReleaseMessages(ctx, "jobs", found[0].Seq, found[0].Seq+1)
		require.NoError(p.t, err)
		require.Equal(p.t, uint64(1), released)
		require.Equal(p.t, []string{"reminder"}, p.jobs.finish("default", 1))
	})
}

func (p *pipeline) oneGroupReplaysTheLastHour() {
	// The other groups are in the middle of their work: they have yet to confirm this.
	p.events.send(client.Message{Subject: "orders.eu.placed", Body: []byte("latest")})
	sh := newShell(p.t, p.URLs())
	sh.run("group seek events billing --to 1h")
	p.killPrimary("events", func() {
		require.Equal(p.t, p.owed["billing"], p.events.finish("billing", len(p.owed["billing"])))
		require.Equal(p.t, []string{"latest"}, p.events.finish("shipping", 1))
		require.Equal(p.t, []string{"latest"}, p.events.finish("audit", 1))
	})
	require.Equal(p.t, append(p.owed["shipping"], "latest"), strings.Fields(sh.run("replay events --from 1h --subject orders.eu.>")))

	// A time between the two halves of the events leaves out the first.
	seq, err := p.events.SeekGroup(p.t.Context(), "events", "audit", client.Point{Time: p.halfway})
	require.NoError(p.t, err)
	require.Equal(p.t, uint64(orderEvents/2+1), seq)
	require.Equal(p.t, append(p.owed["audit"][orderEvents/2:], "latest"), p.events.finish("audit", orderEvents/2+1))
}

// finish confirms so many of a group's messages, which must be all that it owes. It returns their
// bodies in the order of their puts, since a delivery that a kill takes with it comes again later.
func (q clientQueue) finish(group string, count int) (bodies []string) {
	q.t.Helper()
	taken := map[uint64]string{}
	for len(taken) < count {
		batch, err := q.Fetch(q.t.Context(), q.name, client.FetchOptions{Group: group, Max: 1000, Wait: Patience})
		require.NoError(q.t, err)
		require.NotEmpty(q.t, batch, "%s has had %d of %d", group, len(taken), count)
		for _, d := range batch {
			taken[d.Seq] = string(d.Body)
		}
		require.NoError(q.t, q.Confirm(q.t.Context(), batch...))
	}
	require.Empty(q.t, q.find(client.Query{Group: group}), group)
	for _, seq := range slices.Sorted(maps.Keys(taken)) {
		bodies = append(bodies, taken[seq])
	}
	return bodies
}
