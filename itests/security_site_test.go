package itests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/internal/config"
)

// site is a folder that stands for /etc/holdfast, with the files that docs/security.md
// prints. It makes certificates and passwords as that page's openssl commands do.
type site struct {
	t   *testing.T
	dir string
}

// secretMark is in every password, so that one search finds any that has leaked.
const secretMark = "hush"

func newSite(t *testing.T) site {
	s := site{t, t.TempDir()}
	blocks := regexp.MustCompile("(?s)```conf\n# /etc/\\w+/([\\w.]+)(.*?)```").FindAllStringSubmatch(readText(t, "../docs/security.md"), -1)
	require.Len(t, blocks, 3)
	for _, block := range blocks {
		s.write(block[1], "#"+strings.ReplaceAll(block[2], "/etc/holdfast", s.dir))
	}
	s.write("holdfast.yaml", readText(t, "../deploy/holdfast.yaml"))
	s.write("http.password", secretMark+"-http\n")
	s.write("passwords.conf", "")
	for _, user := range []string{"producer", "consumer", "admin"} {
		s.addPassword(user)
	}
	s.issue("ca", "node")
	return s
}

func readText(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }
func (s site) read(name string) string { return readText(s.t, s.path(name)) }

func (s site) write(name, text string) {
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s site) addPassword(user string) {
	password := secretMark + "-" + user
	s.write(user+".password", password+"\n")
	s.write("passwords.conf", s.read("passwords.conf")+fmt.Sprintf("%s_password: %q\n", user, password))
}

// issue makes a new authority, and a certificate from it for 127.0.0.1.
func (s site) issue(authority, holder string) {
	sign := func(name string, template, parent *x509.Certificate, signer *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		require.NoError(s.t, err)
		template.Subject, template.BasicConstraintsValid = pkix.Name{CommonName: name}, true
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		if parent == nil {
			parent, signer = template, key
		}
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
		require.NoError(s.t, err)
		keyDER, err := x509.MarshalPKCS8PrivateKey(key)
		require.NoError(s.t, err)
		s.write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		s.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
		return template, key
	}
	root, rootKey := sign(authority, &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign}, nil, nil)
	sign(holder, &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, root, rootKey)
}

// configure gives a node the site's holdfast.yaml, but for its name, folder and addresses.
func (s site) configure(c *broker.Config) {
	settings := config.NewNode()
	require.NoError(s.t, settings.Flags.Set("config", s.path("holdfast.yaml")))
	require.NoError(s.t, settings.Resolve(func(string) string { return "" }))
	documented, err := settings.Broker(io.Discard)
	require.NoError(s.t, err)
	require.NoError(s.t, documented.Check(), "as written, with its open addresses, which Check does not bind")

	documented.Name, documented.Members, documented.Dir = c.Name, c.Members, c.Dir
	documented.Listen, documented.HTTP, documented.PeerListen = c.Listen, c.HTTP, ""
	documented.Reserve, documented.Logger, documented.Hooks = c.Reserve, c.Logger, c.Hooks
	*c = documented
}

func (s site) login(user string) []nats.Option {
	return []nats.Option{nats.RootCAs(s.path("ca.pem")), nats.UserInfo(user, secretMark+"-"+user), nats.CustomInboxPrefix("_INBOX." + user)}
}

// as returns the flags of a client command.
func (s site) as(user, url string) []string {
	return []string{
		"--server", url, "--tls-ca", s.path("ca.pem"), "--user", user,
		"--password-file", s.path(user + ".password"), "--inbox-prefix", "_INBOX." + user,
	}
}
