//go:build browser

package itests

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// firefox is a tab that is driven by the Marionette protocol, in which a message is its length,
// a colon and JSON. $FIREFOX names the program, if it is not "firefox-esr" on the PATH.
type firefox struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
	calls   int
}

// firefoxProfile has Firefox choose a free port, look up no host, and allow a window as narrow as a phone.
var firefoxProfile = map[string]string{
	"user.js": `
		user_pref("marionette.port", 0);
		user_pref("network.dns.disabled", true);
		user_pref("network.trr.mode", 5);
		user_pref("network.proxy.type", 0);
		user_pref("network.captive-portal-service.enabled", false);
		user_pref("network.connectivity-service.enabled", false);
		user_pref("dom.ipc.processPrelaunch.enabled", false);
		user_pref("toolkit.legacyUserProfileCustomizations.stylesheets", true);`,
	"chrome/userChrome.css": `:root { min-width: 0 !important } #navigator-toolbox { display: none }`,
}

func startFirefox(t *testing.T) *firefox {
	profile := profileFolder(t, "firefox")
	require.NoError(t, os.Mkdir(filepath.Join(profile, "chrome"), 0o700))
	for name, content := range firefoxProfile {
		require.NoError(t, os.WriteFile(filepath.Join(profile, name), []byte(content), 0o600))
	}
	command := exec.Command(cmp.Or(os.Getenv("FIREFOX"), "firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", profile)
	command.Env = append(os.Environ(), "HOME="+profile)
	require.NoError(t, command.Start(), "install Firefox, or give -browsers chromium")
	t.Cleanup(func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		awaitExit(command)
	})

	var port string
	Eventually(t, func() error {
		written, err := os.ReadFile(filepath.Join(profile, "MarionetteActivePort"))
		port = strings.TrimSpace(string(written))
		return cmp.Or(err, Unless(port != "", "Firefox has not named its port"))
	})
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	f := &firefox{t: t, conn: conn, replies: bufio.NewReader(conn)}
	f.read() // its greeting
	f.call("WebDriver:NewSession", fields{}, nil)
	return f
}

func (f *firefox) read() []byte {
	require.NoError(f.t, f.conn.SetReadDeadline(time.Now().Add(Patience)))
	var length int
	_, err := fmt.Fscanf(f.replies, "%d:", &length)
	require.NoError(f.t, err)
	message := make([]byte, length)
	_, err = io.ReadFull(f.replies, message)
	require.NoError(f.t, err)
	return message
}

func (f *firefox) call(method string, params fields, result any) {
	f.calls++
	request, err := json.Marshal([]any{0, f.calls, method, params})
	require.NoError(f.t, err)
	_, err = fmt.Fprintf(f.conn, "%d:%s", len(request), request)
	require.NoError(f.t, err)
	var reply [4]json.RawMessage // 1, the call's number, an error and a result
	require.NoError(f.t, json.Unmarshal(f.read(), &reply))
	require.Equal(f.t, "null", string(reply[2]), method)
	if result != nil {
		require.NoError(f.t, json.Unmarshal(reply[3], result))
	}
}

func (f *firefox) open(url string) { f.call("WebDriver:Navigate", fields{"url": url}, nil) }
func (f *firefox) reload()         { f.call("WebDriver:Refresh", fields{}, nil) }

func (f *firefox) resize(to screen) {
	f.call("WebDriver:SetWindowRect", fields{"width": to.width, "height": to.height}, nil)
}

func (f *firefox) evaluate(expression string) string {
	var evaluated struct{ Value string }
	f.call("WebDriver:ExecuteScript", fields{"script": "return " + expression}, &evaluated)
	return evaluated.Value
}

func (f *firefox) press(k key) {
	f.perform("key", fields{"type": "keyDown", "value": string(k)}, fields{"type": "keyUp", "value": string(k)})
}

func (f *firefox) clickAt(x, y int) {
	f.perform("pointer", fields{"type": "pointerMove", "x": x, "y": y}, fields{"type": "pointerDown", "button": 0}, fields{"type": "pointerUp", "button": 0})
}

func (f *firefox) perform(device string, actions ...fields) {
	f.call("WebDriver:PerformActions", fields{"actions": []fields{{"type": device, "id": device, "actions": actions}}}, nil)
}

func (f *firefox) picture() []byte {
	var picture struct{ Value []byte }
	f.call("WebDriver:TakeScreenshot", fields{"full": false}, &picture)
	return picture.Value
}
