package natsserver

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// reloadable has the fields of server.Options that a reload takes from the file. The node's limits
// and connections are built on the others, so those stay as they were at the start.
var reloadable = []string{
	"Users", "Nkeys", "Accounts", "Authorization", "Username", "Password", "NoAuthUser", "AuthTimeout",
	"TLSConfig", "TLSTimeout", "TLSPinnedCerts", "TLSHandshakeFirst", "TLSHandshakeFirstFallback",
	"Cluster.TLSConfig", "Cluster.TLSTimeout", "Cluster.TLSPinnedCerts", "Cluster.AuthTimeout",
}

// Reload takes the certificates, users and permissions from a NATS configuration file. Connections
// stay, but for those that the file no longer admits. It returns the file's other settings that have
// changed, which need a restart. After an error nothing has changed.
func (s *Server) Reload(file string) (needRestart []string, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	config := s.config
	if file == "" && config.File == "" {
		return nil, nil
	}
	config.File = file
	if err := Check(config); err != nil {
		return nil, err
	}
	next, err := buildOptions(config, s.self)
	if err != nil {
		return nil, err
	}
	if what := changedAdmission(s.configured, next); what != "" {
		return nil, fmt.Errorf("the NATS configuration changes %s, which needs a restart", what)
	}
	certificates, err := certificatesIn(next, config)
	if err != nil {
		return nil, err
	}
	faults := certificates.Invalid(time.Now())
	if len(s.Certificates().Mismatched()) == 0 {
		faults = append(faults, certificates.Mismatched()...)
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	next.ConfigFile = s.configured.ConfigFile // NATS would refuse another name
	needRestart = keepFixed("", reflect.ValueOf(next).Elem(), reflect.ValueOf(s.configured).Elem(), reflect.ValueOf(s.started.Clone()).Elem())
	taken := next.Clone() // next will be the server's

	// NATS would take a client that has not yet said who it is for one with the wrong password.
	defer s.flow.clients.pauseUntilGreeted(s.server)()
	if err := s.checkAccountRoom(next); err != nil {
		return nil, err
	}
	if err := s.server.ReloadOptions(next); err != nil {
		// What follows the setting's name is its old and new values.
		cause, _, _ := strings.Cut(err.Error(), ": old=")
		return nil, fmt.Errorf("NATS configuration %s: %s", file, cause)
	}
	s.config, s.configured.NoAuthUser, s.configured.Users = config, taken.NoAuthUser, taken.Users
	s.tlsFirstWait.Store(int64(taken.TLSHandshakeFirstFallback))
	s.certificates.Store(&certificates)
	s.reviewLeaf(taken)
	return needRestart, nil
}

// changedAdmission names a change that needs a restart, and without which the rest of the file would
// admit others than it means to.
func changedAdmission(old, next *server.Options) string {
	switch {
	case (old.TLSConfig == nil) != (next.TLSConfig == nil), old.AllowNonTLS != next.AllowNonTLS:
		return "whether clients use TLS"
	case (old.Cluster.TLSConfig == nil) != (next.Cluster.TLSConfig == nil):
		return "whether peers use TLS"
	case old.TLSMap != next.TLSMap, old.Cluster.TLSMap != next.Cluster.TLSMap:
		return "verify_and_map"
	case old.Cluster.TLSCheckKnownURLs != next.Cluster.TLSCheckKnownURLs:
		return "verify_cert_and_check_known_urls"
	case old.Cluster.Username != next.Cluster.Username, old.Cluster.Password != next.Cluster.Password:
		return "the cluster block's authorization"
	case old.ProxyRequired != next.ProxyRequired:
		return "proxy_required"
	case next.NoAuthUser != "" && next.NoAuthUser != old.NoAuthUser, isOpen(next) && !isOpen(old):
		return "who clients with no credentials are"
	case hasQueueAccount(old) != hasQueueAccount(next), old.NoSystemAccount != next.NoSystemAccount, old.SystemAccount != next.SystemAccount:
		return "which account holds the queues, or is the system's"
	}
	return ""
}

// isOpen reports whether the only user is the one that the node adds to a file with none. A file may
// have a user of the same name.
func isOpen(options *server.Options) bool {
	return options.NoAuthUser == anonymousUser && len(options.Users) == 1 && options.Users[0].Permissions == nil
}

// checkAccountRoom refuses a limit under which NATS would close connections to the queues' account.
// It spares none for being the node's, and clients would then hold every place.
func (s *Server) checkAccountRoom(next *server.Options) error {
	i := slices.IndexFunc(next.Accounts, func(a *server.Account) bool { return a.Name == queueAccount })
	if i < 0 {
		return nil
	}
	running, err := s.server.LookupAccount(queueAccount)
	if err != nil {
		return err
	}
	if limit, open := next.Accounts[i].MaxActiveConnections(), running.NumConnections(); limit >= 0 && limit < open {
		return fmt.Errorf("the NATS configuration gives the account %s a max_connections of %d while it has %d, which needs a restart", queueAccount, limit, open)
	}
	return nil
}

func hasQueueAccount(options *server.Options) bool {
	return slices.ContainsFunc(options.Accounts, func(a *server.Account) bool { return a.Name == queueAccount })
}

// keepFixed gives each field of next that is not reloadable its value in started. It names those in
// which next differed from configured.
func keepFixed(prefix string, next, configured, started reflect.Value) (changed []string) {
	for i := range next.NumField() {
		field := next.Type().Field(i)
		switch name := prefix + field.Name; {
		case !field.IsExported() || slices.Contains(reloadable, name):
		case name == "Cluster":
			changed = append(changed, keepFixed("Cluster.", next.Field(i), configured.Field(i), started.Field(i))...)
		default:
			if !reflect.DeepEqual(next.Field(i).Interface(), configured.Field(i).Interface()) {
				changed = append(changed, keyInFile(name))
			}
			next.Field(i).Set(started.Field(i))
		}
	}
	return changed
}

var (
	irregularKeys = strings.NewReplacer(
		"MaxConn", "max_connections", "MaxSubs", "max_subscriptions", "MaxPingsOut", "ping_max",
		"Tags", "server_tags", "TLSRateLimit", "connection_rate_limit", "OCSPConfig", "ocsp", "OCSPCacheConfig", "ocsp_cache")
	wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)
)

// keyInFile spells a field of server.Options as the file does.
func keyInFile(field string) string {
	return strings.ToLower(wordBreak.ReplaceAllString(irregularKeys.Replace(field), "${1}_$2"))
}
