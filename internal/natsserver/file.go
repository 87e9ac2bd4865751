package natsserver

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/setting"
)

// readFile reads a NATS configuration, and refuses by name whatever would open
// another port, or take over what the node decides.
func readFile(path string) (*server.Options, error) {
	o, err := server.ProcessConfigFile(path)
	if err != nil {
		return nil, fmt.Errorf("NATS configuration %s: %s", path, withoutValues(err))
	}
	useOwn := setting.Errorf("run your own NATS servers and %s", setting.Set(setting.NATS))
	remove := errors.New("remove it")
	for _, rule := range []struct {
		set    bool
		what   string
		advice error
	}{
		{o.Host != "" || o.Port != 0, "listen, host or port", use(setting.Listen)},
		{o.Cluster.Host != "" || o.Cluster.Port != 0 || o.Cluster.Advertise != "" || len(o.Routes) > 0, "the cluster's address or routes", use(setting.Members)},
		{o.Cluster.Name != "" || o.ServerName != "", "a server or cluster name", remove},
		{o.Cluster.PoolSize != 0 || len(o.Cluster.PinnedAccounts) > 0 || o.Cluster.Permissions != nil, "the cluster's pool, accounts or permissions", remove},
		{strings.HasPrefix(o.Cluster.Password, "$2"), "a hashed cluster password", errors.New("give it in plain, since the node also dials with it")},
		{o.HTTPPort != 0 || o.HTTPSPort != 0 || o.ProfPort != 0, "a monitoring or profiling port", use(setting.HTTP)},
		{o.LogFile != "" || o.Syslog || o.RemoteSyslog != "", "a log destination", setting.Errorf("%s", setting.Either{Go: "use Config.Logger", Command: "collect the node's standard error"})},
		{o.NoHeaderSupport, "no_header_support", remove},
		{o.ProxyProtocol, "proxy_protocol", useOwn},
		{o.JetStream, "jetstream", useOwn},
		{len(o.TrustedOperators) > 0 || len(o.TrustedKeys) > 0, "operator", useOwn},
		{o.AuthCallout != nil, "auth_callout", useOwn},
		{o.Gateway.Port != 0 || o.Gateway.Name != "", "gateway", useOwn},
		{o.LeafNode.Port != 0 || len(o.LeafNode.Remotes) > 0, "leafnodes", useOwn},
		{o.Websocket.Port != 0, "websocket", useOwn},
		{o.MQTT.Port != 0, "mqtt", useOwn},
	} {
		if rule.set {
			return nil, setting.Errorf("NATS configuration %s sets %s, which the embedded server does not take; %w", path, rule.what, rule.advice)
		}
	}
	if o.MaxPayload != 0 && o.MaxPayload < minPayload {
		return nil, fmt.Errorf("NATS configuration %s sets max_payload to %d; it must be at least 64KB", path, o.MaxPayload)
	}
	if o.MaxConn != 0 && o.MaxConn < ownConnections {
		return nil, fmt.Errorf("NATS configuration %s sets max_connections to %d; the node itself needs %d", path, o.MaxConn, ownConnections)
	}
	return o, nil
}

func use(field setting.Field) error { return setting.Errorf("use %s", field) }

const minPayload = 64 << 10

// withoutValues keeps a parser's message and line number, without the parts of
// the file that some messages print: a user entry holds a password.
func withoutValues(err error) string {
	dump := regexp.MustCompile(`(?m)(, got |: '|map\[|&?\{).*$`)
	return strings.TrimSpace(dump.ReplaceAllString(err.Error(), ""))
}
