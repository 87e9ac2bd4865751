package natsserver

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	// A node with no queue needs at least this many subscriptions on one connection, with this many
	// tokens after the prefix.
	leastSubscriptions, leastTokens = 15, 5
	// trialAttempts keeps a machine that stalls for a moment from failing a good file.
	trialAttempts = 3
)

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
	if err := try(options, self, cmp.Or(config.Prefix, "trial")); err != nil {
		return fmt.Errorf("NATS configuration %s: %w", config.File, err)
	}
	return nil
}

// try runs a server that has no port and writes no file, and connects to it as the node would.
// NATS finds many mistakes only then.
func try(options *server.Options, self identity, prefix string) error {
	options.DontListen, options.PidFile, options.PortsFileDir = true, "", ""
	options.OCSPCacheConfig = &server.OCSPResponseCacheConfig{Type: server.NONE}
	inner, err := server.NewServer(options)
	if err != nil {
		return errors.New(withoutValues(err))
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
	for range trialAttempts {
		err = s.tryConnection(prefix)
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("the node could not use its own server: %w", err)
}

func (s *Server) tryConnection(prefix string) error {
	conn, err := s.Connect(Queues, nats.Name("holdfast "+s.self.name), nats.NoReconnect(),
		nats.FlusherTimeout(time.Second),                                  // a refusal can leave both ends of the pipe writing
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // LastError has it
	if err != nil {
		return fmt.Errorf("%w; look at max_control_line, the timeouts and the account's limits", err)
	}
	defer conn.Close()
	arrived := make(chan *nats.Msg, 1)
	var subject string
	for i := 0; i < leastSubscriptions && err == nil; i++ {
		subject = prefix + strings.Repeat("."+strconv.Itoa(i), leastTokens)
		_, err = conn.ChanSubscribe(subject, arrived)
	}
	if err == nil {
		err = cmp.Or(conn.Publish(subject, nil), conn.FlushTimeout(startTimeout))
	}
	if refusal := cmp.Or(conn.LastError(), err); refusal != nil {
		return fmt.Errorf("%w; it needs at least %d subscriptions, to subjects with %d tokens after its prefix", refusal, leastSubscriptions, leastTokens)
	}
	if len(arrived) == 0 {
		return fmt.Errorf("mappings divert the subjects under %s", prefix)
	}
	return nil
}
