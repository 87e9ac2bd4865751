package natsserver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/setting"
)

// readFile reads a NATS configuration, and refuses by name whatever would open
// another port, or take over what the node decides.
func readFile(path string) (*server.Options, error) {
	o, err := server.ProcessConfigFile(path)
	if err != nil && strings.Contains(err.Error(), "unknown field") {
		return nil, fmt.Errorf("NATS configuration %s: %s; it is misspelt, or is a variable that nothing uses", path, withoutValues(err))
	}
	if err != nil {
		return nil, fmt.Errorf("NATS configuration %s: %s", path, withoutValues(err))
	}
	useOwn := setting.Errorf("run your own NATS servers and %s", setting.Set(setting.NATS))
	remove := errors.New("remove it")
	_, resolvesFromMemory := o.AccountResolver.(*server.MemAccResolver)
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
		{o.AccountResolver != nil && !resolvesFromMemory, "resolver", useOwn},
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
	if err := checkValues(o); err != nil {
		return nil, fmt.Errorf("NATS configuration %s sets %w", path, err)
	}
	return o, nil
}

// checkValues refuses what the node could not run with, where a trial would not show it or would
// not name the cause.
func checkValues(o *server.Options) error {
	payload, pending := cmp.Or(o.MaxPayload, server.MAX_PAYLOAD_SIZE), cmp.Or(o.MaxPending, server.MAX_PENDING_SIZE)
	switch {
	case payload < minPayload:
		return fmt.Errorf("max_payload to %d; it must be at least 64KB", payload)
	case int64(payload) > pending:
		return fmt.Errorf("max_payload (%d) above max_pending (%d), which is all that may wait for a client; lower the one, or raise the other", payload, pending)
	case o.MaxConn != 0 && o.MaxConn < ownConnections:
		return fmt.Errorf("max_connections to %d; the node itself needs %d", o.MaxConn, ownConnections)
	case o.MaxControlLine != 0 && o.MaxControlLine <= tooShortLine:
		return fmt.Errorf("max_control_line to %d, which is too short for the node to log in", o.MaxControlLine)
	case o.MaxClosedClients < 0:
		return errors.New("a negative max_closed_clients")
	case o.PingInterval < 0 || o.Cluster.PingInterval < 0 || o.WriteDeadline < 0 || o.Cluster.WriteDeadline < 0:
		return errors.New("a negative ping_interval or write_deadline")
	case o.Cluster.TLSConfig != nil && len(o.Cluster.TLSConfig.Certificates) == 0:
		return errors.New("TLS for peers with no certificate; give cert_file and key_file")
	case o.ClientAdvertise != "" && !isHostOrAddress(o.ClientAdvertise):
		return fmt.Errorf("client_advertise to %.80q, which is not a host, or a host and port", o.ClientAdvertise)
	case o.PidFile != "" && !canWrite(o.PidFile):
		return fmt.Errorf("pid_file to %s, which cannot be written", o.PidFile)
	}
	return nil
}

func isHostOrAddress(text string) bool {
	_, port, err := net.SplitHostPort(text)
	if err != nil {
		_, port, err = net.SplitHostPort(text + ":0")
	}
	_, portErr := strconv.Atoi(strings.TrimSpace(port))
	return err == nil && portErr == nil
}

func canWrite(path string) bool {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return unix.Access(filepath.Dir(path), unix.W_OK) == nil
	}
	return err == nil && !info.IsDir() && unix.Access(path, unix.W_OK) == nil
}

func use(field setting.Field) error { return setting.Errorf("use %s", field) }

const minPayload, tooShortLine = 64 << 10, 300

// withoutValues keeps a parser's message and line number, without the parts of
// the file that some messages print: a user entry holds a password.
func withoutValues(err error) string {
	dump := regexp.MustCompile(`(?m)(, got |: '|map\[|&?\{).*$`)
	return strings.TrimSpace(dump.ReplaceAllString(err.Error(), ""))
}
