// Package config gathers a node's settings from flags, HOLDFAST_ variables and a
// YAML file, in that order of precedence. The flags are the one list of settings:
// the names of the variables and the file's keys follow from theirs.
package config

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/bytesize"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/natsauth"
	"github.com/holdfast/holdfast/internal/wire"
)

// Node is the settings of the node and dev commands.
type Node struct {
	// Flags is for the command to add to its own, and to parse before Resolve.
	Flags *pflag.FlagSet

	config                           broker.Config
	file                             string
	reserve                          bytesize.Size
	auth, leafAuth                   natsauth.Flags
	peerSecretFile, httpPasswordFile string
	logLevel, logFormat              choice
	sources                          map[string]string
	// level is that of the logger which Broker returned.
	level slog.LevelVar
	// defaults made these settings.
	defaults func() *Node
}

// NewNode returns the defaults of the node command.
func NewNode() *Node {
	n := newSettings(NewNode, "info")
	flags, c := n.Flags, &n.config
	flags.StringVar(&n.file, fileFlag, "", "YAML `file` with any of these settings")
	flags.StringVar((*string)(&c.Name), "name", "", "this node's `name`, one of --members")
	flags.Var((*members)(&c.Members), "members", "every member as name=host:port, comma-separated; with --nats, names alone")
	n.addShared("")
	flags.IntVar(&c.Replicas, "replicas", 0, "copies of each partition, at founding only; 'holdfast cluster replicas' changes it later (default 3, or the member count if lower)")
	flags.StringVar((*string)(&c.Zone), "zone", "", "`name` of this node's rack or availability zone; replicas and ledger votes are spread over zones")
	flags.StringVar(&c.PeerListen, "peer-listen", "", "`address` to bind for peers, if not this node's own in --members")
	flags.StringVar(&n.peerSecretFile, "peer-secret-file", "", "`file` with a secret that every member shares")
	flags.StringVar(&c.NATS, "nats", "", "`URL`s of an existing NATS, comma-separated, to use in place of the embedded one")
	n.auth.Register(flags)
	flags.StringVar(&c.LeafURL, "leaf-url", "", "`URL`s of the ports for leaf nodes of --nats, comma-separated, which JetStream's API needs there")
	flags.StringVar(&n.leafAuth.User, "leaf-user", "", "NATS user `name` for --leaf-url, if not the one for --nats")
	flags.StringVar(&n.leafAuth.PasswordFile, "leaf-password-file", "", "`file` with the password of --leaf-user")
	flags.StringVar(&n.leafAuth.Creds, "leaf-creds", "", "NATS credentials `file` for --leaf-url, if not the one for --nats")
	return n
}

// NewDev returns the defaults of the dev command.
func NewDev() *Node {
	n := newSettings(NewDev, "warn")
	n.addShared("holdfast-data")
	return n
}

func newSettings(defaults func() *Node, logLevel string) *Node {
	n := &Node{
		Flags:     pflag.NewFlagSet("holdfast", pflag.ContinueOnError),
		reserve:   128 << 20,
		logLevel:  choice{logLevel, []string{"debug", "info", "warn", "error"}},
		logFormat: choice{"text", []string{"text", "json"}},
		sources:   map[string]string{},
		defaults:  defaults,
	}
	n.Flags.SortFlags = false
	return n
}

func (n *Node) addShared(dir string) {
	flags, c := n.Flags, &n.config
	flags.StringVar(&c.Dir, "dir", dir, "`folder` for the data; created if missing")
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:4222", "`address` of the embedded NATS server, for clients")
	flags.StringVar(&c.HTTP, "http", "127.0.0.1:8222", "`address` for health checks, metrics and the status page, or off")
	flags.IntVar(&c.Partitions, "partitions", 4, "number of partitions, at founding only")
	flags.StringVar(&c.Prefix, "prefix", string(wire.DefaultPrefix), "first `token` of every subject")
	flags.Var(&n.reserve, "reserve", "disk space set aside so that a full disk can still be drained")
	flags.StringVar(&c.NATSConfig, "nats-config", "", "NATS configuration `file` with TLS, users and limits for the embedded server")
	flags.VarPF((*jetStreamMode)(&c.JetStream), "jetstream", "", "serve JetStream's API; auto does so if the embedded server has no users, or with --leaf-url").NoOptDefVal = "on"
	flags.StringVar(&n.httpPasswordFile, "http-password-file", "", "`file` with a password for all of --http but the health checks")
	flags.BoolVar(&c.HoldLevel, "hold-level", false, "keep the cluster's feature level from rising, so that an upgrade can be undone")
	flags.BoolVar(&c.Insecure, "insecure", false, "allow listening beyond loopback with no authentication")
	flags.BoolVar(&c.Profiling, "pprof", false, "serve Go profiles under /debug/pprof/")
	flags.Var(&n.logLevel, "log-level", "least severe level to log")
	flags.Var(&n.logFormat, "log-format", "format of the log on standard error")
}

// Broker reads the secrets that the settings name, and returns a configuration
// that logs to log.
func (n *Node) Broker(log io.Writer) (config broker.Config, err error) {
	config = n.config
	config.Reserve = int64(n.reserve)
	config.Logger = n.logger(log)
	if config.HTTP == "off" {
		config.HTTP = ""
	}
	switch {
	case config.Partitions == 0:
		return config, errors.New("--partitions must be at least 1")
	case config.Reserve == 0:
		return config, errors.New("--reserve cannot be 0: without it a full disk could not be drained")
	case config.NATS == "" && n.hasOwnCredentials():
		return config, errors.New("--creds, --nkey, --user, --token-file and the --tls flags are for --nats; give the embedded server its TLS and users with --nats-config")
	}
	if config.NATS != "" {
		config.NATSOptions, err = n.auth.Options()
		if err != nil {
			return config, err
		}
	}
	config.LeafOptions, err = n.leafOptions()
	if err != nil {
		return config, err
	}
	config.PeerSecret, err = readSecret("--peer-secret-file", n.peerSecretFile)
	if err != nil {
		return config, err
	}
	config.HTTPPassword, err = readSecret("--http-password-file", n.httpPasswordFile)
	return config, err
}

func (n *Node) leafOptions() ([]nats.Option, error) {
	if (n.leafAuth.User == "") != (n.leafAuth.PasswordFile == "") {
		return nil, errors.New("--leaf-user and --leaf-password-file go together; give both")
	}
	options, err := n.leafAuth.Options()
	if err != nil {
		// The error starts with the flag's name, as it is for --nats.
		return nil, errors.New(strings.Replace(err.Error(), "--", "--leaf-", 1))
	}
	return options, nil
}

// hasOwnCredentials reports whether a flag or the file gives credentials for NATS. Variables do not
// count, since the client commands in the same shell read those too.
func (n *Node) hasOwnCredentials() (given bool) {
	credentialFlags().VisitAll(func(flag *pflag.Flag) {
		own := n.Flags.Lookup(flag.Name)
		given = given || own != nil && own.Value.String() != own.DefValue && n.sources[flag.Name] != variableOf(flag.Name)
	})
	return given
}

func credentialFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("credentials", pflag.ContinueOnError)
	new(natsauth.Flags).Register(flags)
	return flags
}

func readSecret(flag, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	secret, err := natsauth.ReadSecret(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	return secret, nil
}

var levels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

func (n *Node) logger(log io.Writer) *slog.Logger {
	n.level.Set(levels[n.logLevel.chosen])
	options := &slog.HandlerOptions{Level: &n.level}
	if n.logFormat.chosen == "json" {
		return slog.New(slog.NewJSONHandler(log, options))
	}
	return slog.New(slog.NewTextHandler(log, options))
}
