package itests

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestMetricsCountWhatHappenedAndMatchTheManual(t *testing.T) {
	t.Parallel()
	c := Start(t, 1, withCertificate(t))
	c.CreateQueue("orders", `{"max_messages":3}`)
	for _, body := range []string{"a", "b", "a", "c"} {
		c.Put("orders", body)
	}
	require.ErrorIs(t, c.TryPut("orders", "d"), wire.CodeQueueFull)
	require.NoError(t, c.Confirm(c.Take("orders", wire.DefaultGroup, 2)[0]))

	series := scrape(t, c.Nodes[0].HTTP)
	for name, value := range map[string]float64{
		`available{node="n1"}`:                                           1,
		`feature_level{node="n1"}`:                                       float64(cluster.NewestLevel),
		`zones_not_spread{node="n1"}`:                                    0,
		`puts_total{node="n1"}`:                                          3,
		`put_duplicates_total{node="n1"}`:                                1,
		`put_refusals_total{node="n1",reason="queue_full"}`:              1,
		`deliveries_total{node="n1"}`:                                    2,
		`confirms_total{node="n1"}`:                                      1,
		`group_backlog{group="default",node="n1",queue="orders"}`:        2,
		`group_confirms_total{group="default",node="n1",queue="orders"}`: 1,
		`group_in_flight{group="default",node="n1",queue="orders"}`:      1,
		`replica_state{node="n1",partition="0",state="PrimaryActive"}`:   1,
	} {
		require.Equal(t, value, series["holdfast_"+name], name)
	}
	require.Positive(t, series[`holdfast_commit_seconds_count{node="n1"}`])
	require.Positive(t, series[`holdfast_sync_seconds_count{node="n1"}`])

	served := map[string]bool{}
	suffix := regexp.MustCompile(`(_bucket|_sum|_count)?(\{.*)?$`)
	for name := range series {
		served[suffix.ReplaceAllString(strings.TrimPrefix(name, "holdfast_"), "")] = true
	}
	_, manual, _ := strings.Cut(readText(t, "../docs/monitoring.md"), "## Metrics")
	manual, _, _ = strings.Cut(manual, "## Logs")
	var documented []string
	for _, cell := range regexp.MustCompile("(?m)^\\| (`.*?`) \\|").FindAllStringSubmatch(manual, -1) {
		documented = append(documented, strings.Split(strings.ReplaceAll(cell[1], "`", ""), ", ")...)
	}
	require.ElementsMatch(t, documented, slices.Collect(maps.Keys(served)))
}

func TestStatusAndReadinessSayWhatIsMissing(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	n := c.Nodes[0]
	users := c.Via(n.URL())
	awaitProblem := func(text string) {
		Eventually(t, func() error { return mentions(fmt.Errorf("%q", users.Status().Problems), text) })
	}
	awaitHealthy := func() {
		Eventually(t, func() error {
			status := users.Status()
			return Unless(status.Healthy, "problems: %q", status.Problems)
		})
	}
	awaitHealthy()

	c.Kill(c.Nodes[2])
	awaitProblem("n3 is down")
	code, body := httpGet(t, "http://"+n.HTTP+"/readyz")
	require.Equal(t, http.StatusOK, code, body)

	c.Kill(c.Nodes[1])
	awaitProblem("partition 0 takes no puts")
	Eventually(t, func() error {
		code, body := httpGet(t, "http://"+n.HTTP+"/readyz")
		return errors.Join(Unless(code == http.StatusServiceUnavailable, "status %d", code), mentions(errors.New(body), "n2 is not answering"))
	})
	require.ErrorIs(t, users.Admin(wire.OpPartitionAdd, "", nil), wire.CodeUnavailable)
	code, _ = httpGet(t, "http://"+n.HTTP+"/healthz")
	require.Equal(t, http.StatusOK, code)

	c.RestartAll()
	awaitHealthy()
	require.Len(t, users.Status().Partitions, 1)
	_, body = httpGet(t, "http://"+n.HTTP+"/status.json")
	require.Contains(t, body, `"node":"n3","what":"is down"`)
}

func TestProfilesAreServedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	for profiling, want := range map[bool]int{false: http.StatusNotFound, true: http.StatusOK} {
		root := "http://" + Start(t, 1, Configure(func(c *broker.Config) { c.Profiling = profiling })).Nodes[0].HTTP
		code, _ := httpGet(t, root+"/debug/pprof/heap")
		require.Equal(t, want, code)
		code, _ = httpGet(t, root+"/debug/pprof/cmdline")
		require.Equal(t, http.StatusNotFound, code, "the command line may hold a password")
	}
}
