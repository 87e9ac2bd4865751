//go:build long

package itests

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestLongAWorkerRereadsItsFilesOrSaysWhyItIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.issue("clients-ca", "client")
	s.write("nats.conf", strings.Replace(s.read("nats.conf"), "tls {", fmt.Sprintf("tls {\nverify: true\nca_file: %q", s.path("clients-ca.pem")), 1))
	c := Start(t, 1, s.configure(), Login(append(s.login("admin"), nats.ClientCert(s.path("client.pem"), s.path("client.key")))...))
	c.CreateQueue("orders", "")
	work := func(flags ...string) (*exec.Cmd, *logBuffer) {
		command, output := s.withVariables("consumer", c.URLs(), "work orders", append(flags,
			"--tls-cert", s.path("client.pem"), "--tls-key", s.path("client.key"), "--", "cat")...), &logBuffer{}
		command.Stdout, command.Stderr = output, output
		require.NoError(t, command.Start())
		return command, output
	}
	producer := &Users{t: t, history: c.history, Conn: Connect(t, c.URLs(), append(s.login("producer"), nats.ClientCert(s.path("client.pem"), s.path("client.key")))...)}
	puts := 0
	serves := func(output *logBuffer) {
		before := output.String()
		Eventually(t, func() error {
			puts++
			producer.Put("orders", fmt.Sprint(puts, "."))
			return Unless(strings.HasSuffix(output.String(), ".") && output.String() != before, "the worker has written only %q", output)
		})
	}

	s.write("stale.password", s.read("consumer.password"))
	s.write("stale.pem", s.read("ca.pem"))
	s.write("gone.password", s.read("consumer.password"))
	type refused struct {
		command *exec.Cmd
		output  *logBuffer
		cause   string
	}
	var others []refused
	for _, other := range [][3]string{
		{"--password-file", "stale.password", `NATS refuses user "consumer" with the password in ` + s.path("stale.password")},
		{"--password-file", "gone.password", "gone.password: no such file"},
		{"--tls-ca", "stale.pem", "unknown authority"},
	} {
		command, output := work("--timeout", "2s", other[0], s.path(other[1]))
		serves(output)
		others = append(others, refused{command, output, other[2]})
	}
	worker, output := work("--timeout", "1m")
	serves(output)

	c.Stop(c.Nodes...)
	s.issue("ca", "node")
	s.issue("clients-ca", "client")
	s.write("passwords.conf", strings.Replace(s.read("passwords.conf"), "-consumer", "-changed", 1))
	require.NoError(t, os.Remove(s.path("gone.password")))
	c.Start(c.Nodes...)
	for _, other := range others {
		require.EqualError(t, other.command.Wait(), "exit status 1")
		require.Contains(t, other.output.String(), other.cause)
		require.NotContains(t, other.output.String(), secretMark)
	}

	// The last worker has been refused all this while.
	s.write("consumer.password", secretMark+"-changed\n")
	serves(output)
	require.NoError(t, worker.Process.Signal(os.Interrupt))
	require.NoError(t, worker.Wait(), output)
}
