//go:build browser

package itests

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "folder for pictures of the status page")

// browser is one tab of a headless Chromium, driven by its DevTools protocol over
// a pair of pipes. $CHROMIUM names the program, if it is not "chromium" on the PATH.
type browser struct {
	t              *testing.T
	requests, pipe *os.File
	replies        *bufio.Reader
	session        string
	calls          int
	// errors holds the page's uncaught exceptions and the loads that it was refused.
	errors []string
}

type fields map[string]any

func openBrowser(t *testing.T, url string) *browser {
	// Chromium's helpers may write there after it has quit, so it outlasts the test.
	profile := filepath.Join(runDir, "browser")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--window-size=1300,900", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	theirRequests, requests, err := os.Pipe()
	require.NoError(t, err)
	replies, theirReplies, err := os.Pipe()
	require.NoError(t, err)
	command := exec.Command(cmp.Or(os.Getenv("CHROMIUM"), "chromium"), args...)
	command.ExtraFiles = []*os.File{theirRequests, theirReplies}
	require.NoError(t, command.Start())
	require.NoError(t, cmp.Or(theirRequests.Close(), theirReplies.Close()))
	t.Cleanup(func() {
		// It quits when its pipe closes.
		require.NoError(t, cmp.Or(requests.Close(), replies.Close()))
		defer time.AfterFunc(Patience, func() { _ = command.Process.Kill() }).Stop()
		_ = command.Wait()
	})

	b := &browser{t: t, requests: requests, pipe: replies, replies: bufio.NewReader(replies)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", fields{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", fields{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Runtime.enable", fields{}, nil)
	b.call("Log.enable", fields{}, nil)
	b.call("Page.navigate", fields{"url": url}, nil)
	return b
}

func (b *browser) call(method string, params fields, result any) {
	b.calls++
	request := fields{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	encoded, err := json.Marshal(request)
	require.NoError(b.t, err)
	_, err = b.requests.Write(append(encoded, 0))
	require.NoError(b.t, err)
	require.NoError(b.t, b.pipe.SetReadDeadline(time.Now().Add(Patience)))
	for {
		data, err := b.replies.ReadBytes(0)
		require.NoError(b.t, err, method)
		var reply struct {
			ID            int
			Method        string
			Params        struct{ Entry struct{ Source string } }
			Result, Error json.RawMessage
		}
		require.NoError(b.t, json.Unmarshal(data[:len(data)-1], &reply))
		if reply.Method == "Runtime.exceptionThrown" || reply.Params.Entry.Source == "security" {
			b.errors = append(b.errors, string(data))
		}
		if reply.ID == b.calls {
			require.Empty(b.t, string(reply.Error), method)
			if result != nil {
				require.NoError(b.t, json.Unmarshal(reply.Result, result))
			}
			return
		}
	}
}

// await waits until a JavaScript expression is true. In it, all(selector) lists elements.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	Eventually(b.t, func() error {
		var evaluated struct{ Result struct{ Value string } }
		b.call("Runtime.evaluate", fields{"expression": fmt.Sprintf(
			`((all) => (%s) ? "yes" : document.body.innerText)((s) => [...document.querySelectorAll(s)])`, expression)}, &evaluated)
		return Unless(evaluated.Result.Value == "yes", "%s is false on this page:\n%s", expression, evaluated.Result.Value)
	})
}

func (b *browser) photograph(name string) {
	if *screenshots != "" {
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", fields{}, &picture)
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o600))
	}
}
