package nodesim

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// maxLines bounds a trace. Beyond it only headlines are kept.
const maxLines = 1 << 20

// trace is the story of a run: the faults, the nodes' logs and the clients' requests. It also
// counts what the run reached. It is safe for concurrent use.
type trace struct {
	mu     sync.Mutex
	lines  []line
	counts counts
}

type counts map[string]int

// line is put into words only if someone reads it, so its arguments must not change.
type line struct {
	at       time.Time
	headline bool
	format   string
	args     []any
}

func newTrace() *trace { return &trace{counts: counts{}} }

func (t *trace) note(format string, args ...any) { t.add(line{time.Now(), false, format, args}) }

// headline is note for the few lines that a failure prints.
func (t *trace) headline(format string, args ...any) { t.add(line{time.Now(), true, format, args}) }

func (t *trace) add(l line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.headline || len(t.lines) < maxLines {
		t.lines = append(t.lines, l)
	}
}

func (t *trace) count(what string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
}

// Write takes one line of a node's log.
func (t *trace) Write(text []byte) (int, error) {
	t.note("%s", string(bytes.TrimSpace(text)))
	return len(text), nil
}

func (t *trace) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(t, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

func (t *trace) text(onlyHeadlines bool) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, l := range t.lines {
		if l.headline || !onlyHeadlines {
			fmt.Fprintf(&text, "%9.4f %s\n", l.at.Sub(t.lines[0].at).Seconds(), fmt.Sprintf(l.format, l.args...))
		}
	}
	return text.String()
}

// save writes the whole trace to a file that outlasts the test.
func (t *trace) save(seed uint64) (path string, err error) {
	file, err := os.CreateTemp("", fmt.Sprintf("nodesim-%d-*.trace", seed))
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // the write's error says enough
	_, err = file.WriteString(t.text(false))
	return file.Name(), err
}
