package natsserver

import (
	"cmp"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// A node with no queue needs at least this many subscriptions on one connection, with subjects of
// this many tokens.
const leastSubscriptions, leastTokens = 15, 5

// Check reports what Start would refuse in config, or would keep the node from using the server.
// It opens no port.
func Check(config Config) error {
	self, err := newIdentity(config.Node)
	if err != nil {
		return err
	}
	options, err := buildOptions(config, self)
	if err != nil || config.File == "" {
		return err
	}
	if err := try(options, self); err != nil {
		return fmt.Errorf("NATS configuration %s: %w", config.File, err)
	}
	return nil
}

// try runs a server that has no port and writes no file, and connects to it as the node would.
// NATS finds many mistakes only then.
func try(options *server.Options, self identity) error {
	options.DontListen, options.PidFile, options.PortsFileDir = true, "", ""
	options.OCSPCacheConfig = &server.OCSPResponseCacheConfig{Type: server.NONE}
	inner, err := server.NewServer(options)
	if err != nil {
		return fmt.Errorf("%s", withoutValues(err))
	}
	options.Cluster.Port = 0 // now that NewServer has judged the cluster block
	s := newServer(inner, options, self, slog.New(slog.DiscardHandler))
	defer inner.WaitForShutdown()
	defer inner.Shutdown()
	inner.Start()
	select {
	case err := <-s.log.fatal:
		return err
	default:
	}
	if err := s.tryConnection(); err != nil {
		return fmt.Errorf("the node could not use its own server: %w", err)
	}
	return nil
}

func (s *Server) tryConnection() error {
	conn, err := s.Connect(Queues, nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	defer conn.Close()
	for i := 0; i < leastSubscriptions && err == nil; i++ {
		_, err = conn.SubscribeSync(strings.Repeat("trial.", leastTokens-1) + strconv.Itoa(i))
	}
	if err == nil {
		err = conn.FlushTimeout(startTimeout)
	}
	if refusal := cmp.Or(conn.LastError(), err); refusal != nil {
		return fmt.Errorf("%w; it needs at least %d subscriptions, to subjects of %d tokens", refusal, leastSubscriptions, leastTokens)
	}
	return nil
}
