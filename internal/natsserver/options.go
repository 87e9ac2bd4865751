package natsserver

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/setting"
)

const (
	clusterName    = "holdfast"
	controlAccount = "HOLDFAST_PEER_CONTROL"
	bulkAccount    = "HOLDFAST_PEER_BULK"
	// queueAccount holds the queues when the configuration file defines accounts.
	queueAccount  = "HOLDFAST"
	anonymousUser = "anonymous"
	peerUser      = "holdfast"
)

// identity is what a server makes up for itself, and keeps through reloads.
type identity struct {
	// name is new in each run, since after a power cut the peers may still hold routes to the
	// previous run.
	name string
	keys map[Purpose]nkeys.KeyPair
}

func newIdentity(node cluster.NodeID) (self identity, err error) {
	self = identity{name: string(node) + "-" + rand.Text()[:6], keys: map[Purpose]nkeys.KeyPair{}}
	for _, purpose := range purposes {
		self.keys[purpose], err = nkeys.CreateUser()
		if err != nil {
			break
		}
	}
	return self, err
}

func buildOptions(config Config, self identity) (*server.Options, error) {
	options := &server.Options{}
	var err error
	if config.File != "" {
		options, err = readFile(config.File)
		if err != nil {
			return nil, err
		}
	}
	options.ServerName = self.name
	options.NoSigs = true
	// Every put has a reply subject of its own, so the cache would only ever miss.
	options.NoSublistCache = true
	options.NoSystemAccount = len(options.Accounts) == 0
	options.Host, options.Port, err = splitAddress(setting.Listen, config.Listen)
	if err != nil {
		return nil, err
	}
	if !config.Insecure && !IsLoopback(config.Listen) && !authenticatesClients(options) {
		return nil, setting.Errorf("%s %s is open to the network, and clients need no credentials: define users in a file given to %s, or %s",
			setting.Listen, config.Listen, setting.NATSConfig, setting.Set(setting.Insecure))
	}
	if config.PeerAddress == "" {
		options.Cluster = server.ClusterOpts{}
	} else if err := addRoutes(options, config); err != nil {
		return nil, err
	}
	return options, addOwnUsers(options, self)
}

func splitAddress(field setting.Field, address string) (string, int, error) {
	host, digits, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, setting.Errorf("%s: %q is not a host and port, such as 127.0.0.1:4222", field, address)
	}
	if port == 0 {
		return host, server.RANDOM_PORT, nil
	}
	return host, int(port), nil
}

func hasCredentials(options *server.Options) bool {
	return len(options.Users) > 0 || len(options.Nkeys) > 0 || options.Username != "" || options.Authorization != ""
}

func authenticatesClients(options *server.Options) bool {
	return hasCredentials(options) && options.NoAuthUser == "" || verifiesCallers(options.TLSConfig) && !options.AllowNonTLS
}

// verifiesCallers needs an authority of the operator's own: the system's would
// admit anyone with a public certificate.
func verifiesCallers(config *tls.Config) bool {
	return config != nil && config.ClientAuth == tls.RequireAndVerifyClientCert && config.ClientCAs != nil
}

func admitsClientsAsPeers(options *server.Options) bool {
	clients, peers := options.TLSConfig, options.Cluster.TLSConfig
	narrowed := options.Cluster.TLSMap || options.Cluster.TLSCheckKnownURLs || len(options.Cluster.TLSPinnedCerts) > 0
	return verifiesCallers(clients) && verifiesCallers(peers) && clients.ClientCAs.Equal(peers.ClientCAs) && !narrowed
}

// peersUnguarded reports whether clients need credentials while peers need none.
func peersUnguarded(options *server.Options) bool {
	c := options.Cluster
	return c.Port != 0 && authenticatesClients(options) && c.Password == "" && !verifiesCallers(c.TLSConfig)
}

func addRoutes(options *server.Options, config Config) (err error) {
	c := &options.Cluster
	listen := cmp.Or(config.PeerListen, config.PeerAddress)
	c.Host, c.Port, err = splitAddress(setting.Members, listen)
	if err != nil {
		return err
	}
	if config.PeerSecret != "" {
		if c.Username != "" {
			return setting.Errorf("both %s and the NATS configuration's cluster block give a secret; keep one", setting.PeerSecret)
		}
		c.Username, c.Password = peerUser, config.PeerSecret
	}
	if !config.Insecure && !IsLoopback(listen) && c.Password == "" && !verifiesCallers(c.TLSConfig) {
		return setting.Errorf("the peer address %s is open to the network, and peers need no credentials: %s, set up mutual TLS with %s, or %s",
			listen, setting.Set(setting.PeerSecret), setting.NATSConfig, setting.Set(setting.Insecure))
	}
	if !config.Insecure && c.Password == "" && admitsClientsAsPeers(options) {
		return setting.Errorf("the NATS configuration trusts one authority for clients' and peers' certificates, so a client could pass for a peer: give the cluster block its own ca_file, or add %s",
			setting.PeerSecret)
	}
	c.Name = clusterName
	if c.Port != server.RANDOM_PORT {
		c.Advertise = config.PeerAddress
	}
	c.PoolSize = 1
	c.PinnedAccounts = []string{controlAccount, bulkAccount}
	c.Compression.Mode = cmp.Or(c.Compression.Mode, server.CompressionOff)
	// A frozen member's route fills, and then stalls this server's clients. NATS's
	// defaults would take more than a minute to cut it.
	c.PingInterval = cmp.Or(c.PingInterval, time.Second)
	c.MaxPingsOut = cmp.Or(c.MaxPingsOut, 4)
	c.WriteDeadline = cmp.Or(c.WriteDeadline, 2*time.Second)
	// Two members that joined separately may know each other only from gossip.
	// Such routes are redialled this many times, a second apart.
	c.ConnectRetries = cmp.Or(c.ConnectRetries, 3600)
	// A reload would sort the routes while the server reads them.
	for _, peer := range slices.Sorted(slices.Values(config.Peers)) {
		if _, _, err := splitAddress(setting.Members, peer); err != nil {
			return err
		}
		route := &url.URL{Scheme: "nats-route", Host: peer}
		if c.Username != "" {
			route.User = url.UserPassword(c.Username, c.Password)
		}
		options.Routes = append(options.Routes, route)
	}
	return nil
}

// addOwnUsers adds the peer accounts and the node's way into each account. They
// are nkey users, which NATS accepts beside every other kind of authentication.
func addOwnUsers(options *server.Options, self identity) error {
	accounts := map[Purpose]*server.Account{
		Control: server.NewAccount(controlAccount),
		Bulk:    server.NewAccount(bulkAccount),
		Queues:  nil,
	}
	var others []string
	for _, account := range options.Accounts {
		switch account.Name {
		case controlAccount, bulkAccount:
			return fmt.Errorf("the NATS configuration defines the account %s, which is kept for peer traffic; rename it", account.Name)
		case queueAccount:
			accounts[Queues] = account
		case options.SystemAccount, server.DEFAULT_SYSTEM_ACCOUNT, server.DEFAULT_GLOBAL_ACCOUNT:
		default:
			others = append(others, account.Name)
		}
	}
	if len(others) > 0 && accounts[Queues] == nil {
		return fmt.Errorf("the NATS configuration defines the accounts %s: name the one that holds the queues %s", strings.Join(others, ", "), queueAccount)
	}
	options.Accounts = append(options.Accounts, accounts[Control], accounts[Bulk])

	// Any user at all makes NATS ask everyone for credentials.
	if !hasCredentials(options) {
		options.Users = append(options.Users, &server.User{Username: anonymousUser, Account: accounts[Queues]})
		options.NoAuthUser = anonymousUser
	}
	// At a reload NATS disconnects the clients of a user that is not in a list.
	if options.Username != "" && options.Authorization == "" && !options.TLSMap && len(options.Users) == 0 {
		options.Users = []*server.User{{Username: options.Username, Password: options.Password, ProxyRequired: options.ProxyRequired}}
		options.Username, options.Password = "", ""
	}
	for purpose, account := range accounts {
		public, err := self.keys[purpose].PublicKey()
		if err != nil {
			return err
		}
		options.Nkeys = append(options.Nkeys, &server.NkeyUser{
			Nkey:                   public,
			Account:                account,
			AllowedConnectionTypes: map[string]struct{}{"IN_PROCESS": {}},
		})
	}
	return nil
}
