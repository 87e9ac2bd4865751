package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/nodehook"
	"github.com/holdfast/holdfast/internal/setting"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Config describes one node. Name, Members and Dir are required.
type Config struct {
	// Name is this node's, and one of Members.
	Name cluster.NodeID
	// Members lists the cluster's nodes. The first founds it. Once it is founded
	// the list only says whom to contact; the ledger says who belongs.
	Members []Member
	// Dir is the node's folder. It is created if missing.
	Dir string
	// Partitions and Replicas matter only at founding. The defaults are 4, and 3
	// or the member count if that is lower.
	Partitions, Replicas int
	// Zone names the nodes that may fail together with this one, such as a rack or an
	// availability zone. Replicas and the ledger's voters are spread over the zones.
	Zone cluster.Zone
	// Prefix starts every subject. The default is "hf".
	Prefix string
	// Reserve is how many bytes are set aside so that a full disk can still be
	// drained. The default is 128 MiB.
	Reserve int64
	// HoldLevel keeps the cluster's feature level from rising while this node runs,
	// so that every member can still go back to an older build.
	HoldLevel bool

	// Listen is the embedded NATS server's address for clients. The default is
	// 127.0.0.1:4222, and port 0 picks a free one.
	Listen string
	// PeerListen is the address to bind for peers, if not this node's in Members.
	PeerListen string
	// PeerSecret, if set, must be the same on every member.
	PeerSecret string
	// NATSConfig names a file with TLS, users and limits for the embedded server.
	NATSConfig string

	// NATS, if set, holds the comma-separated URLs of an existing NATS, which is
	// used in place of the embedded server.
	NATS string
	// NATSOptions are the credentials and TLS settings for it.
	NATSOptions []nats.Option

	// JetStream says whether the node serves JetStream's API.
	JetStream JetStreamMode
	// LeafURL holds the comma-separated URLs of the existing NATS's ports for leaf nodes,
	// which that API needs.
	LeafURL string
	// LeafOptions, if not nil, are the credentials for those, in place of the ones in
	// NATSOptions. The TLS settings there still apply, unless these change them.
	LeafOptions []nats.Option

	// HTTP is the address for health checks, metrics and the status page. There
	// are none if it is empty, and port 0 picks a free one.
	HTTP string
	// HTTPPassword, if set, guards all of HTTP but the health checks.
	HTTPPassword string
	// Profiling serves Go's profiles under /debug/pprof/.
	Profiling bool

	// Insecure allows listening beyond loopback with no authentication.
	Insecure bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Metrics, if set, has the node's metrics from Start until Close. Each carries Name
	// as its "node" label, so nodes with different names can share a registry. The
	// node's own /metrics is served either way, and shows nothing else from Metrics.
	Metrics prometheus.Registerer

	// LedgerTuning and StorageTuning hold timings and sizes that few programs need to
	// change. A zero field takes its default. Give every member the same.
	LedgerTuning  csl.Tuning
	StorageTuning storagemgr.Tuning

	// Hooks is for this module's own commands and tests. Leave it nil.
	Hooks *nodehook.Hooks
}

// Member is one node of a cluster.
type Member struct {
	Name cluster.NodeID
	// Address is the host:port at which the other members reach it. It is empty
	// with an existing NATS, and may be for a cluster's only node.
	Address string
}

// minReserve holds a few segments, which is the least that lets a full disk drain.
const minReserve = 64 << 10

func (c Config) withDefaults() Config {
	c.Partitions = cmp.Or(c.Partitions, 4)
	c.Replicas = cmp.Or(c.Replicas, min(3, len(c.Members)))
	c.Prefix = cmp.Or(c.Prefix, string(wire.DefaultPrefix))
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:4222")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	hooks := *cmp.Or(c.Hooks, &nodehook.Hooks{})
	if hooks.FS == nil {
		hooks.FS = vfs.OS()
	}
	c.Hooks = &hooks
	return c
}

// Check reports what Start would refuse in c. It reads the files that c names,
// but opens no port and does not touch Dir.
//
// Failing that, it reports a certificate that has expired or is not valid yet. Start takes
// one, since the clock may be wrong and Reload can replace it, and the node then names it
// in its log and its status.
func (c Config) Check() error {
	c = c.withDefaults()
	if err := c.checkStart(); err != nil {
		return err
	}
	if c.NATS != "" {
		return errors.Join(newLogin(c).certificates().Invalid(time.Now())...)
	}
	certificates, err := natsserver.Certificates(c.embedded())
	return cmp.Or(err, errors.Join(certificates.Invalid(time.Now())...))
}

func (c Config) checkStart() error {
	if err := c.checkMembers(); err != nil {
		return err
	}
	switch {
	case c.Dir == "":
		return setting.Errorf("%s is missing: name a folder for this node's data", setting.Dir)
	case c.Partitions < 1 || c.Partitions > ledgerstate.MaxPartitions:
		return setting.Errorf("%s is %d, and must be 1 to %d", setting.Partitions, c.Partitions, ledgerstate.MaxPartitions)
	case c.Replicas < 1 || c.Replicas > len(c.Members):
		return setting.Errorf("%s is %d, and must be 1 to %d, the number of members", setting.Replicas, c.Replicas, len(c.Members))
	case c.Reserve != 0 && c.Reserve < minReserve:
		return setting.Errorf("%s is %d bytes, and must be at least %dKiB; %s", setting.Reserve, c.Reserve, minReserve>>10,
			setting.Either{Go: "0 is the default of 128MiB", Command: "give a unit, as in 128MiB"})
	}
	if err := c.Zone.Validate(); err != nil {
		return setting.Errorf("%s: %w", setting.Zone, err)
	}
	if err := wire.Prefix(c.Prefix).Validate(); err != nil {
		return setting.Errorf("%s: %w", setting.Prefix, err)
	}
	if err := cmp.Or(c.checkHTTP(), c.checkPorts(), c.checkTuning(), c.checkJetStream()); err != nil {
		return err
	}
	if c.NATS == "" {
		return natsserver.Check(c.embedded())
	}
	if c.NATSConfig != "" || c.PeerSecret != "" || c.PeerListen != "" {
		return setting.Errorf("%s, %s and %s are for the embedded NATS server; leave them out with %s",
			setting.NATSConfig, setting.PeerSecret, setting.PeerListen, setting.NATS)
	}
	return checkLogin(c)
}

func (c Config) checkMembers() error {
	switch {
	case c.Name == "":
		return setting.Errorf("%s is missing: say which of %s this node is", setting.Name, setting.Members)
	case len(c.Members) == 0:
		return setting.Errorf("%s is missing: list every node, %s", setting.Members,
			setting.Either{Go: "this one included", Command: "as in " + string(c.Name) + "=127.0.0.1:6221,n2=127.0.0.1:6222"})
	case len(c.Members) > ledgerstate.MaxMembers:
		return setting.Errorf("%s lists %d nodes, and the limit is %d", setting.Members, len(c.Members), ledgerstate.MaxMembers)
	}
	for i, m := range c.Members {
		if err := c.checkMember(m, c.Members[:i]); err != nil {
			return setting.Errorf("%s: %w", setting.Members, err)
		}
	}
	if !slices.Contains(c.names(), c.Name) {
		return setting.Errorf("%s %.80q is not one of %s, which are %v", setting.Name, c.Name, setting.Members, c.names())
	}
	return nil
}

func (c Config) checkMember(m Member, earlier []Member) error {
	if err := m.Name.Validate(); err != nil {
		return err
	}
	for _, other := range earlier {
		if other.Name == m.Name {
			return fmt.Errorf("%s is listed twice", m.Name)
		}
		if other.Address == m.Address && m.Address != "" {
			return fmt.Errorf("%s and %s both have the address %s", other.Name, m.Name, m.Address)
		}
	}
	switch {
	case c.NATS != "" && m.Address != "":
		return setting.Errorf("%s has an address, but with %s the members are names alone", m.Name, setting.NATS)
	case c.NATS != "" || c.Hooks.Server != nil || m.Address == "" && len(c.Members) == 1:
		return nil
	case m.Address == "":
		return setting.Errorf("%s has no address; %s, or %s to use an existing NATS", m.Name,
			setting.Either{Go: "give its Address as host:port", Command: "write " + string(m.Name) + "=host:port"}, setting.Set(setting.NATS))
	}
	host, port, ok := splitAddress(m.Address)
	switch {
	case !ok || port == 0 && len(c.Members) > 1:
		return fmt.Errorf("the address of %s, %.80q, is not a host and port such as 127.0.0.1:6221", m.Name, m.Address)
	case host == "" || net.ParseIP(host).IsUnspecified():
		return setting.Errorf("the other members cannot dial %s at %s; give its real address, and bind every interface with %s",
			m.Name, m.Address, setting.PeerListen)
	}
	return nil
}

func (c Config) checkHTTP() error {
	if c.HTTP == "" {
		if c.Profiling {
			return setting.Errorf("%s needs %s", setting.Profiling, setting.HTTP)
		}
		return nil
	}
	if _, _, ok := splitAddress(c.HTTP); !ok {
		return setting.Errorf("%s: %.80q is not a host and port, such as 127.0.0.1:8222", setting.HTTP, c.HTTP)
	}
	if !c.Insecure && c.HTTPPassword == "" && !natsserver.IsLoopback(c.HTTP) {
		return setting.Errorf("%s %s is open to the network, and needs no credentials: %s, or %s",
			setting.HTTP, c.HTTP, setting.Set(setting.HTTPPassword), setting.Insecure)
	}
	return nil
}

// checkPorts refuses two listeners that could not both be bound.
func (c Config) checkPorts() error {
	if c.NATS != "" || c.Hooks.Server != nil {
		return nil
	}
	type listener struct {
		field   setting.Field
		address string
	}
	all := []listener{{setting.Listen, c.Listen}, {setting.HTTP, c.HTTP}, {setting.Members, c.embedded().PeerAddress}}
	if c.PeerListen != "" && all[2].address != "" {
		all[2] = listener{setting.PeerListen, c.PeerListen}
	}
	for i, a := range all {
		for _, b := range all[:i] {
			if overlap(a.address, b.address) {
				return setting.Errorf("%s %s and %s %s need the same port; give each its own", b.field, b.address, a.field, a.address)
			}
		}
	}
	return nil
}

func overlap(a, b string) bool {
	hostA, portA, _ := splitAddress(strings.Replace(a, "localhost:", "127.0.0.1:", 1))
	hostB, portB, _ := splitAddress(strings.Replace(b, "localhost:", "127.0.0.1:", 1))
	everywhere := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return portA == portB && portA != 0 && (hostA == hostB || everywhere(hostA) || everywhere(hostB))
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, digits, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	return host, port, err == nil && portErr == nil
}

func (c Config) names() []cluster.NodeID {
	names := make([]cluster.NodeID, len(c.Members))
	for i, m := range c.Members {
		names[i] = m.Name
	}
	return names
}

func (c Config) embedded() natsserver.Config {
	server := natsserver.Config{
		Node: c.Name, Listen: c.Listen, PeerListen: c.PeerListen, PeerSecret: c.PeerSecret,
		File: c.NATSConfig, Prefix: c.Prefix, Insecure: c.Insecure, Leaf: natsserver.LeafPolicy(c.JetStream), Logger: c.Logger,
	}
	for _, m := range c.Members {
		if m.Name == c.Name {
			server.PeerAddress = m.Address
		} else if m.Address != "" {
			server.Peers = append(server.Peers, m.Address)
		}
	}
	return server
}
