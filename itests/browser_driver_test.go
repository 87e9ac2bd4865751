//go:build browser

package itests

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	browserNames = flag.String("browsers", "chromium,firefox", "the browsers in which to open the status page")
	screenshots  = flag.String("screenshots", "", "folder for pictures of the status page")
)

// tab is one tab of a headless browser. Its methods fail the test if the browser does.
type tab interface {
	open(url string)
	reload()
	resize(screen)
	// evaluate returns the value of a JavaScript expression, which is a string.
	evaluate(expression string) string
	press(key)
	clickAt(x, y int)
	// picture is a PNG of what is in view.
	picture() []byte
}

type screen struct{ width, height int }

var desktop, phone = screen{1300, 900}, screen{390, 844}

// key is a character, or one of the keys below. They have WebDriver's codes.
type key rune

const (
	keyTab    key = '\ue004'
	keyEnter  key = '\ue006'
	keyEscape key = '\ue00c'
)

type fields map[string]any

// browsers shows one page in each of the chosen browsers, and does everything in all of them.
type browsers struct {
	t    *testing.T
	tabs map[string]tab
}

func openBrowsers(t *testing.T, url string) *browsers {
	b := &browsers{t, map[string]tab{}}
	for name := range strings.SplitSeq(*browserNames, ",") {
		switch name {
		case "chromium":
			b.tabs[name] = startChromium(t)
		case "firefox":
			b.tabs[name] = startFirefox(t)
		default:
			t.Fatalf("-browsers has %q, and takes chromium and firefox", name)
		}
	}
	b.resize(desktop)
	b.open(url)
	return b
}

// profileFolder outlasts the test, since a browser's helpers may write there after it has quit.
func profileFolder(t *testing.T, browser string) string {
	folder := filepath.Join(runDir, browser+"-"+t.Name())
	require.NoError(t, os.RemoveAll(folder))
	require.NoError(t, os.Mkdir(folder, 0o700))
	return folder
}

// awaitExit is for a browser that has been asked to quit.
func awaitExit(command *exec.Cmd) {
	defer time.AfterFunc(Patience, func() { _ = command.Process.Kill() }).Stop()
	_ = command.Wait()
}

// script gives an expression its helpers: all(selector) lists elements, one(selector) finds the first, and
// text(selector) is what that one shows. It also notes the page's uncaught errors and refused loads from then on.
func script(expression string) string {
	return `((all, one, text) => {
		if (!window.faults) {
			window.faults = [];
			for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
				window.addEventListener(kind, (event) => window.faults.push(kind + ": " + (event.message ?? event.reason ?? event.blockedURI)));
			}
		}
		try { return String(` + expression + `) } catch (error) { return String(error) }
	})((s) => [...document.querySelectorAll(s)], (s) => document.querySelector(s), (s) => document.querySelector(s).innerText)`
}

// await waits until a JavaScript expression is true.
func (b *browsers) await(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	for name, tab := range b.tabs {
		Eventually(b.t, func() error {
			got := tab.evaluate(script(`(` + expression + `) ? "yes" : document.body.innerText`))
			return Unless(got == "yes", "in %s, %s is false on this page:\n%s", name, expression, got)
		})
		require.Empty(b.t, tab.evaluate(script(`window.faults`)), name)
	}
}

// check requires that a JavaScript expression is true now.
func (b *browsers) check(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	for name, tab := range b.tabs {
		require.Equal(b.t, "true", tab.evaluate(script(`Boolean(`+expression+`)`)), "in %s: %s", name, expression)
	}
}

// run evaluates a JavaScript expression for its effect.
func (b *browsers) run(expression string) {
	b.t.Helper()
	b.check(`(%s, true)`, expression)
}

// click uses the mouse, so it fails to reach an element that is covered or has no size.
func (b *browsers) click(selector string) {
	b.t.Helper()
	b.run(fmt.Sprintf(`one(%q).scrollIntoView({block: "nearest"})`, selector))
	for name, tab := range b.tabs {
		var x, y int
		middle := tab.evaluate(script(fmt.Sprintf(
			`((box) => [box.x + box.width / 2, box.y + box.height / 2].map(Math.round))(one(%q).getClientRects()[0])`, selector)))
		_, err := fmt.Sscanf(middle, "%d,%d", &x, &y)
		require.NoError(b.t, err, "in %s, %s: %s", name, selector, middle)
		tab.clickAt(x, y)
	}
}

func (b *browsers) press(keys ...key) {
	for _, tab := range b.tabs {
		for _, k := range keys {
			tab.press(k)
		}
	}
}

func (b *browsers) open(url string) {
	for _, tab := range b.tabs {
		tab.open(url)
	}
}

func (b *browsers) reload() {
	b.run(`window.beforeReload = true`)
	for _, tab := range b.tabs {
		tab.reload()
	}
	b.await(`!window.beforeReload`)
}

func (b *browsers) resize(to screen) {
	b.t.Helper()
	for _, tab := range b.tabs {
		tab.resize(to)
	}
	b.await(`innerWidth == %d`, to.width)
}

func (b *browsers) photograph(name string) {
	if *screenshots == "" {
		return
	}
	for browser, tab := range b.tabs {
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+browser+".png"), tab.picture(), 0o600))
	}
}
