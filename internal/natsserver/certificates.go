package natsserver

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/certs"
)

// Certificates returns those that the server has in force.
func (s *Server) Certificates() certs.List { return *s.certificates.Load() }

// Certificates reads those that a server with this File and PeerAddress would have.
func Certificates(config Config) (certs.List, error) {
	if config.File == "" {
		return nil, nil
	}
	options, err := readFile(config.File)
	if err != nil {
		return nil, err
	}
	return certificatesIn(options, config)
}

func certificatesIn(options *server.Options, config Config) (certs.List, error) {
	if config.File == "" {
		return nil, nil
	}
	// The options do not say which files they were made from, nor list their authorities.
	file, err := conf.ParseFile(config.File)
	if err != nil {
		return nil, fmt.Errorf("NATS configuration %s: %s", config.File, withoutValues(err))
	}
	clients, err := describeTLS(options.TLSConfig, valueOf[block](file, "tls"), certs.Clients, certs.ClientsAuthority)
	if err != nil || config.PeerAddress == "" {
		return clients, err
	}
	routes := options.Cluster.TLSConfig
	peers, err := describeTLS(routes, valueOf[block](valueOf[block](file, "cluster"), "tls"), certs.Peers, certs.PeersAuthority)
	if len(peers) > 0 && len(routes.Certificates) == 1 && !routes.InsecureSkipVerify {
		host, _, _ := net.SplitHostPort(config.PeerAddress) // the node has checked it
		peers[0].Mismatch = certs.ChainOf(routes.Certificates[0]).MismatchAsPeer(host, routes.ClientCAs)
	}
	return append(clients, peers...), err
}

func describeTLS(config *tls.Config, written block, own, trusted certs.Use) (list certs.List, err error) {
	if config == nil {
		return nil, nil
	}
	var chain certs.Chain
	for _, pair := range config.Certificates {
		chain = certs.ChainOf(pair)
		list = append(list, chain.Describe(own, valueOf[string](written, "cert_file"))...)
	}
	file := valueOf[string](written, "ca_file")
	if file == "" || config.ClientAuth == tls.NoClientCert {
		return list, nil
	}
	authority, err := certs.Authority(trusted, file, chain, time.Now())
	return append(list, authority), err
}

// block is a part of a NATS configuration, as it was written.
type block = map[string]any

// valueOf finds a key in any letter case, as NATS does.
func valueOf[T string | block](in block, key string) (value T) {
	for written, found := range in {
		if strings.EqualFold(written, key) {
			value, _ = found.(T) // NATS has refused any other type
		}
	}
	return value
}
