// Package natstest runs a NATS server for a test: one that is no part of any node, and whose
// configuration can be changed while it runs.
package natstest

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

// Server listens on loopback until its test ends.
type Server struct {
	*server.Server
	t      testing.TB
	path   string
	listen string
}

// Start takes a configuration in NATS's format, less the address.
func Start(t testing.TB, config string) *Server {
	s := &Server{t: t, path: filepath.Join(t.TempDir(), "nats.conf"), listen: "127.0.0.1:-1"}
	s.Restart(config)
	t.Cleanup(s.Stop)
	return s
}

// Restart starts a server that has been stopped, on the same port.
func (s *Server) Restart(config string) {
	var err error
	s.Server, err = server.NewServer(s.options(config))
	require.NoError(s.t, err)
	s.Start()
	require.True(s.t, s.ReadyForConnections(time.Minute))
	s.listen = s.Addr().(*net.TCPAddr).String()
}

// Reconfigure reloads the server with another configuration.
func (s *Server) Reconfigure(config string) { require.NoError(s.t, s.ReloadOptions(s.options(config))) }

// Stop may be called more than once.
func (s *Server) Stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

func (s *Server) options(config string) *server.Options {
	require.NoError(s.t, os.WriteFile(s.path, []byte("listen: "+s.listen+"\n"+config), 0o600))
	options, err := server.ProcessConfigFile(s.path)
	require.NoError(s.t, err)
	options.NoSigs, options.NoLog = true, true
	return options
}
