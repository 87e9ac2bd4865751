package itests

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// withVariables prepares a command that has no flags for its connection.
func (s site) withVariables(user, url, line string, more ...string) *exec.Cmd {
	command := holdfast(s.t.Context(), s.t, append(strings.Fields(line), more...)...)
	command.Env = append(command.Env, "HOLDFAST_SERVER="+url, "HOLDFAST_TLS_CA="+s.path("ca.pem"), "HOLDFAST_USER="+user,
		"HOLDFAST_PASSWORD_FILE="+s.path(user+".password"), "HOLDFAST_INBOX_PREFIX=_INBOX."+user)
	return command
}

func TestCommandsLogInFromVariablesToATLSFirstServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("nats.conf", strings.Replace(s.read("nats.conf"), "tls {", "tls {\nhandshake_first: true", 1))
	c := Start(t, 1, s.configure(), Login(append(s.login("admin"), nats.TLSHandshakeFirst())...))
	c.CreateQueue("orders", "")
	for _, step := range []struct {
		user, line, variable, want string
		status                     int
	}{
		{"producer", "put orders hello", "HOLDFAST_TLS_FIRST=true", "seq 1", 0},
		{"consumer", "get orders --count 1 --wait 1m --tls-first", "", "hello", 0},
		{"consumer", "get orders --timeout 300ms", "", "add --tls-first", 1},
		{"consumer", "get orders --tls-first", "HOLDFAST_INBOX_PREFIX=", "--inbox-prefix", 1},
		{"producer", "put orders x --tls-first", "HOLDFAST_INBOX_PREFIX=", "--inbox-prefix", 1},
		{"admin", "status --tls-first", "HOLDFAST_INBOX_PREFIX=", "--inbox-prefix", 1},
		{"admin", "status --tls-first --user producer", "", `refuses user "producer" with the password in ` + s.path("admin.password"), 1},
	} {
		command := s.withVariables(step.user, c.URLs(), step.line)
		command.Env = append(command.Env, step.variable)
		output, _ := command.CombinedOutput()
		require.Contains(t, string(output), step.want, step)
		require.Equal(t, step.status, command.ProcessState.ExitCode(), step)
	}
}
