//go:build browser

package itests

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// chromium is a tab that is driven by the DevTools protocol over a pair of pipes. $CHROMIUM
// names the program, if it is not "chromium" on the PATH.
type chromium struct {
	t              *testing.T
	requests, pipe *os.File
	replies        *bufio.Reader
	session        string
	calls          int
}

func startChromium(t *testing.T) *chromium {
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--hide-scrollbars", "--disable-lcd-text", "--user-data-dir=" + profileFolder(t, "chromium"),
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
		awaitExit(command)
	})

	c := &chromium{t: t, requests: requests, pipe: replies, replies: bufio.NewReader(replies)}
	var target struct{ TargetID, SessionID string }
	c.call("Target.createTarget", fields{"url": "about:blank"}, &target)
	c.call("Target.attachToTarget", fields{"targetId": target.TargetID, "flatten": true}, &target)
	c.session = target.SessionID
	c.call("Runtime.enable", fields{}, nil)
	c.call("Log.enable", fields{}, nil)
	return c
}

// call also fails the test for an uncaught exception in the page, or a load that it was refused.
func (c *chromium) call(method string, params fields, result any) {
	c.calls++
	request := fields{"id": c.calls, "method": method, "params": params}
	if c.session != "" {
		request["sessionId"] = c.session
	}
	encoded, err := json.Marshal(request)
	require.NoError(c.t, err)
	_, err = c.requests.Write(append(encoded, 0))
	require.NoError(c.t, err)
	require.NoError(c.t, c.pipe.SetReadDeadline(time.Now().Add(Patience)))
	for {
		data, err := c.replies.ReadBytes(0)
		require.NoError(c.t, err, method)
		var reply struct {
			ID            int
			Method        string
			Params        struct{ Entry struct{ Source string } }
			Result, Error json.RawMessage
		}
		require.NoError(c.t, json.Unmarshal(data[:len(data)-1], &reply))
		require.False(c.t, reply.Method == "Runtime.exceptionThrown" || reply.Params.Entry.Source == "security", "%s", data)
		if reply.ID == c.calls {
			require.Empty(c.t, string(reply.Error), method)
			if result != nil {
				require.NoError(c.t, json.Unmarshal(reply.Result, result))
			}
			return
		}
	}
}

func (c *chromium) open(url string) { c.call("Page.navigate", fields{"url": url}, nil) }
func (c *chromium) reload()         { c.call("Page.reload", fields{}, nil) }

func (c *chromium) resize(to screen) {
	c.call("Emulation.setDeviceMetricsOverride", fields{"width": to.width, "height": to.height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (c *chromium) evaluate(expression string) string {
	var evaluated struct{ Result struct{ Value string } }
	c.call("Runtime.evaluate", fields{"expression": expression}, &evaluated)
	return evaluated.Result.Value
}

func (c *chromium) press(k key) {
	event, named := map[key]fields{
		keyTab:    {"key": "Tab", "windowsVirtualKeyCode": 9},
		keyEnter:  {"key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"},
		keyEscape: {"key": "Escape", "windowsVirtualKeyCode": 27},
	}[k]
	if !named {
		event = fields{"key": string(k), "text": string(k)}
	}
	for _, event["type"] = range []string{"keyDown", "keyUp"} {
		c.call("Input.dispatchKeyEvent", event, nil)
	}
}

func (c *chromium) clickAt(x, y int) {
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		c.call("Input.dispatchMouseEvent", fields{"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}, nil)
	}
}

func (c *chromium) picture() []byte {
	var picture struct{ Data []byte }
	c.call("Page.captureScreenshot", fields{}, &picture)
	return picture.Data
}
