package broker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
)

// Reload takes up new certificates, users, permissions and passwords while the node serves.
// It calls read for the settings, and takes NATSConfig, NATSOptions, the credentials in NATS,
// LeafURL, LeafOptions and HTTPPassword from them. The other fields need a restart, and are only checked.
//
// Connections stay, but for those that the embedded server no longer admits. Credentials for
// an existing NATS are tried at once, and used from the node's next connection on.
//
// After an error, read's included, nothing has changed. The outcome is logged and shown in
// the metrics.
func (n *Node) Reload(read func() (Config, error)) error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	next, err := read()
	if err == nil {
		err = n.reload(next)
	}
	n.reloadFailed.Store(err != nil)
	if err != nil {
		n.logger.Error("the reload failed, so the node keeps the settings that it had", "error", err)
		return err
	}
	n.logger.Info("reloaded")
	n.logCertificates()
	return nil
}

func (n *Node) reload(next Config) error {
	select {
	case <-n.stopping:
		return errors.New("the node is stopping")
	default:
	}
	if !sameServers(n.config.NATS, next.NATS) && n.config.NATS+next.NATS != "" {
		return errors.New("the settings name other NATS servers now, which needs a restart")
	}
	next.Hooks = n.config.Hooks
	// The node goes on listening where it does, so that is what the password must guard.
	guarded := n.config
	guarded.HTTPPassword = next.HTTPPassword
	if err := next.Check(); err != nil {
		return err
	}
	if guarded.checkHTTP() != nil {
		return fmt.Errorf("HTTP stays on %s until a restart, and needs a password there", guarded.HTTP)
	}
	needRestart, err := n.network.reload(next)
	if err != nil {
		return err
	}
	n.httpPassword.Store(&next.HTTPPassword)
	if next.PeerSecret != n.config.PeerSecret {
		needRestart = append(needRestart, "the peer secret")
	}
	if (next.LeafURL == "") != (n.config.LeafURL == "") {
		needRestart = append(needRestart, "whether there is a leaf URL")
	}
	if len(needRestart) > 0 {
		n.logger.Warn("some changes need a restart", "settings", strings.Join(needRestart, ", "))
	}
	return nil
}

func (n *network) reload(next Config) (needRestart []string, err error) {
	if n.embedded != nil {
		return n.embedded.Reload(next.NATSConfig)
	}
	renewed := newLogin(next)
	trial, err := renewed.connect(nats.Name(fmt.Sprintf("holdfast %s reload", next.Name)), nats.RetryOnFailedConnect(false), nats.NoCallbacksAfterClientClose())
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s with the new credentials: %w", n.url, err)
	}
	trial.Close()
	if n.jetStream != nil && next.LeafURL != "" {
		if err := n.jetStream.renew(newLeafLogin(next, renewed)); err != nil {
			return nil, err
		}
	}
	n.login.Store(renewed)
	for _, conn := range n.conns() {
		conn.Renew()
	}
	return nil, nil
}
