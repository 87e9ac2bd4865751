package itests

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func httpGet(t testing.TB, url string) (code int, body string) {
	t.Helper()
	response, err := (&http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	require.NoError(t, err)
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode, string(data)
}

// scrape returns a node's own series, by name and labels as they are written.
func scrape(t testing.TB, address string) map[string]float64 {
	t.Helper()
	code, body := httpGet(t, "http://"+address+"/metrics")
	require.Equal(t, http.StatusOK, code, body)
	series := map[string]float64{}
	for line := range strings.Lines(body) {
		if name, text, _ := strings.Cut(line, "} "); strings.HasPrefix(name, "holdfast_") {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			require.NoError(t, err)
			series[name+"}"] = value
		}
	}
	require.NotEmpty(t, series)
	return series
}

// mentions is for Eventually. It ignores letter case.
func mentions(err error, text string) error {
	return Unless(err != nil && strings.Contains(strings.ToLower(err.Error()), strings.ToLower(text)), "%q is not in: %v", text, err)
}
