package itests

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// dashboardQueries returns the query of every panel, with values in place of Grafana's variables.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readText(t, "../deploy/dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$job", "holdfast", "$queue", ".+", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func TestDashboardAndAlertsNameOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	c := Start(t, 1, withCertificate(t))
	c.CreateQueue("orders", `{"max_messages":1}`)
	c.Put("orders", "a")
	require.Error(t, c.TryPut("orders", "b"))
	_, served := httpGet(t, "http://"+c.Nodes[0].HTTP+"/metrics")
	used := fmt.Sprint(dashboardQueries(t), readText(t, "../deploy/alerts.yaml"))
	for _, name := range regexp.MustCompile(`\bholdfast_\w+`).FindAllString(used, -1) {
		require.True(t, strings.Contains(served, "\n"+name+"{"), "no node serves %s", name)
	}
}
