package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/wire"
)

// site is the HTTP side of a node whose queues a test makes up.
type site struct {
	Engine
	t       *testing.T
	handler http.Handler
	queues  []engine.ListedQueue
	// listings counts the calls of ListKnown, and delay is how long each takes.
	listings atomic.Int32
	delay    time.Duration
}

// newSite has queues named Q-00000 and up, each with a backlog of its number.
func newSite(t *testing.T, queues int, password string) *site {
	s := &site{t: t}
	for i := range queues {
		s.queues = append(s.queues, engine.ListedQueue{
			Listing: &catalog.Listing{Name: fmt.Sprintf("Q-%05d", i), ID: queue.ID(i + 1)},
			Vitals:  &engine.Vitals{Owed: &engine.Owed{Backlog: uint64(i)}},
		})
	}
	s.handler = Handler(Config{Engine: s, Metrics: http.NotFoundHandler(), Password: func() string { return password }})
	return s
}

func (s *site) ListKnown(context.Context) ([]engine.ListedQueue, error) {
	s.listings.Add(1)
	time.Sleep(s.delay)
	return s.queues, nil
}

func (s *site) get(path string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	s.handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer
}

func (s *site) search(query string) (result found) {
	require.NoError(s.t, json.Unmarshal(s.get("/page/queues.json?"+query).Body.Bytes(), &result))
	return result
}

func TestManyQueuesAreSearchedSortedAndPagedFromOneListing(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := newSite(t, 20_000, "")
		s.queues[12_345].Vitals.Owed.Dead, s.queues[77].Vitals.Paused = 1, 1
		s.queues[5].Vitals.Owed = nil
		require.Equal(t, 1, s.search("").Uncounted)
		for query, want := range map[string]string{
			"":                           "Q-12345 first, 20 of 20000, page 1 of 1000",
			"sort=backlog&page=2":        "Q-19979 first, 20 of 20000, page 2 of 1000",
			"sort=name&page=99999":       "Q-19980 first, 20 of 20000, page 1000 of 1000",
			"sort=size&search=+q-0007":   "Q-00070 first, 10 of 10, page 1 of 1",
			"sort=name&only=trouble":     "Q-00077 first, 2 of 2, page 1 of 1",
			"sort=dead&search=34&page=1": "Q-12345 first, 20 of 598, page 1 of 30",
		} {
			f := s.search(query)
			require.Equal(t, want, fmt.Sprintf("%s first, %d of %d, page %d of %d", f.Queues[0].Name, len(f.Queues), f.Matching, f.Page, f.Pages), query)
			require.Equal(t, map[wire.Severity]int{wire.SeverityWarning: 1, wire.SeverityNotice: 1}, f.Troubled)
		}
		require.Contains(t, s.get("/page/queues.json?search=none&page=3").Body.String(), `"queues":[],"page":1,"pages":1`)

		time.Sleep(3 * time.Second)
		s.search("")
		require.EqualValues(t, 1, s.listings.Load())
		time.Sleep(time.Second)
		s.search("at_once")
		require.EqualValues(t, 1, s.listings.Load(), "a click is not kept waiting")
		s.search("")
		require.EqualValues(t, 2, s.listings.Load())
	})
}

func TestAQueueThatDoesNotAnswerKeepsItsLastCountsAndTheirTime(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s, counted := newSite(t, 3, ""), time.Now()
		s.search("")
		s.queues[1].Vitals = nil
		s.queues[2] = engine.ListedQueue{Listing: &catalog.Listing{Name: "Q-00002", ID: 9}}
		for range 2 {
			time.Sleep(time.Minute)
			rows := s.search("sort=name").Queues
			require.True(t, rows[1].silent())
			require.EqualValues(t, 1, rows[1].Backlog)
			require.WithinDuration(t, counted, rows[1].CountedAt, 0)
			require.Nil(t, rows[2].Owed, "the counts of an earlier queue of the same name")
		}
		require.Contains(t, s.get("/page/queue.json?name=Q-00001").Body.String(), `"kind":"no_answer"`)
	})
}

func TestOnlyOneRequestWaitsForSlowPrimariesUnlessTheOverviewIsOld(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := newSite(t, 1, "")
		s.delay = time.Second
		secondWaits := func() time.Duration {
			go s.get("/page/queues.json")
			synctest.Wait()
			began := time.Now()
			require.Len(t, s.search("").Queues, 1)
			waited := time.Since(began)
			time.Sleep(s.delay + minOverviewLife)
			return waited
		}
		require.Equal(t, s.delay, secondWaits())
		require.Zero(t, secondWaits())
		time.Sleep(overviewGrace)
		require.Equal(t, s.delay, secondWaits())
		require.EqualValues(t, 3, s.listings.Load())
	})
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	s, guarded := newSite(t, 1, ""), newSite(t, 1, "secret")
	for path, want := range map[string]string{
		"/page/queues.json?sort=colour": `400 sort is "colour"`,
		"/page/queues.json?page=0":      `400 page is "0"`,
		"/page/queues.json?page=two":    `400 page is "two"`,
		"/page/queue.json?name=gone":    `404 `,
		"/page/queue.json":              `404 `,
	} {
		answer := s.get(path)
		require.Contains(t, fmt.Sprint(answer.Code, " ", answer.Body), want)
		require.Equal(t, http.StatusUnauthorized, guarded.get(path).Code)
	}
}
