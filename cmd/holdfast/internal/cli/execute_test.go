package cli

import (
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "holdfast"}
	root.AddCommand(Commands()...)
	return root
}

// deadEnd makes the default server one of the test's own, which hangs up at once.
func deadEnd(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	t.Setenv("HOLDFAST_SERVER", "")
	t.Setenv("NATS_URL", "nats://"+listener.Addr().String())
	return listener.Addr().String()
}

func execute(t *testing.T, args ...string) (status int, stderr string) {
	var out, errOut strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(""))
	root.SetOut(&out)
	root.SetErr(&errOut)
	return Execute(t.Context(), root), errOut.String()
}

func TestWrongUsageIsNamedBeforeConnecting(t *testing.T) {
	deadEnd(t)
	for line, want := range map[string]string{
		"qeueu":                                               "did you mean queue",
		"queue":                                               "needs one of: create,",
		"queue frobnicate":                                    "choose one of",
		"queue create":                                        "QUEUE is missing",
		"queue create a.b":                                    "must be 1 to 128",
		"queue create q --ack-wait 30":                        `such as "500ms"`,
		"queue create q --max-bytes lots":                     "is not a size",
		"queue create q --groups a,a":                         "named twice",
		"queue create q --subjects a.*,a.b":                   "overlap",
		"queue create q --subjects hf.x":                      "Holdfast's own subjects",
		"queue update q":                                      "at least one setting",
		"group add q g --from then":                           `give "oldest", "now", a sequence number`,
		"group add q g --filters a..b":                        "empty token",
		"group add q g --rate 10":                             `such as "10/s"`,
		"group add q g --on-dead keep":                        `"release" or "hold"`,
		"group add q é":                                       "must be 1 to 128",
		"group seek q g":                                      "give --to",
		"group seek q g --to=":                                "give oldest",
		"queue create q --retain always":                      `"forever"`,
		"queue create q --when-full drop":                     `"drop_oldest"`,
		"queue purge q --subject= --yes":                      "empty token",
		"put q x --priority 10":                               "from 0 to 9",
		"put q x --at tomorrow":                               "RFC 3339",
		"put q x --at 2030-01-02T15:04:05Z --delay 1s":        "not both",
		"peek q --state asleep":                               "must be ready,",
		"peek q --id=":                                        "cannot be empty",
		"replay q --subject a.>.b":                            "before its last token",
		"message get q":                                       "either",
		"message delete q":                                    "SEQ is missing",
		"message release q 1 0":                               "not a sequence number",
		"schedule add q n body":                               "either --cron",
		"schedule add q n body --every 1m --time-zone UTC":    "is for --cron",
		"schedule delete q":                                   "NAME is missing",
		"group update q g":                                    "--reset",
		"put q two words":                                     "put quotes around",
		"put q body --file f":                                 "not both",
		"put q -H nameless":                                   "Name:value",
		"put q --id a -H nats-msg-id:b":                       "given twice",
		"get q --count -1":                                    "from 0 up",
		"get q --follow --wait 1s":                            "leave out --wait",
		"get q --group *":                                     "group name",
		"work q true":                                         "then --,",
		"restore f --queue a.b":                               "must be 1 to 255",
		"restore f --as=":                                     "must be 1 to",
		"restore f --queue a --queue b --as c":                "give --queue once",
		"restore f --subjects a.*,a.b":                        "overlap",
		"work q --reject-status 0 -- true":                    "from 1 to 255",
		"work q --reject-status 3,4 --defer-status 4 -- true": "4 is both",
		"dead retry q":                                        "or --all",
		"dead retry q 1 --all":                                "or --all",
		"dead discard q first":                                "not a sequence number",
		"partition move 1 --from n1":                          "--to is missing",
		"partition transfer one --to n1":                      "not a partition's number",
		"member add n.4":                                      "use only",
		"status --colour":                                     "unknown flag",
		"status --timeout 1h":                                 "at most 2m",
		"status --prefix a..b":                                "--prefix",
		"status --inbox-prefix a.*":                           "--inbox-prefix",
		"status --user me":                                    "go together",
		"status --server nats://u:s3cret@[:1":                 "not a NATS URL",
	} {
		status, stderr := execute(t, strings.Fields(line)...)
		require.Equal(t, exitUsage, status, "%s: %s", line, stderr)
		require.Contains(t, stderr, want, line)
		require.Contains(t, stderr, "--help", line)
		require.NotContains(t, stderr, "s3cret")
	}
}

func TestAnUnreachableServerIsAFailureWithAdvice(t *testing.T) {
	address := deadEnd(t)
	for _, args := range [][]string{{"status"}, {"--json", "status"}, {"--server", "nats://me:s3cret@" + address, "queue", "list"}} {
		status, stderr := execute(t, args...)
		require.Equal(t, exitFailed, status, stderr)
		require.Contains(t, stderr, address)
		require.Contains(t, stderr, "holdfast dev")
		require.NotContains(t, stderr, "s3cret")
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	deadEnd(t)
	word := regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		require.NotEmpty(t, command.Short, command.CommandPath())
		require.Contains(t, command.Example, command.CommandPath())
		for line := range strings.Lines(command.Example) {
			line, _, _ = strings.Cut(line, " < ")
			args := word.FindAllString(line, -1)[1:]
			for i := range args {
				args[i] = strings.Trim(args[i], `'"`)
			}
			_, stderr := execute(t, args...)
			require.Contains(t, stderr, "cannot connect", line)
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	for _, command := range newRoot().Commands() {
		visit(command)
	}
}
