package itests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/broker"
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
	blocks := regexp.MustCompile("(?s)```conf\n# /etc/\\w+/([\\w.-]+)(.*?)```").FindAllStringSubmatch(readText(t, "../docs/security.md"), -1)
	require.Len(t, blocks, 5)
	for _, block := range blocks {
		s.write(block[1], "#"+strings.NewReplacer("/etc/holdfast", s.dir, "/etc/nats", s.dir).Replace(block[2]))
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

// configure has the holdfast command check the site's holdfast.yaml as it is written, with
// its open addresses, which the check does not bind. It returns an option that gives a
// node in this process the settings that the command printed, but for its name, folder,
// addresses, reserve and log.
func (s site) configure() Option {
	output, status := runHoldfast(s.t, "config", "check", s.path("holdfast.yaml"))
	require.Zero(s.t, status, output)
	var printed struct {
		Partitions, Replicas int
		Prefix               string
		Insecure, Pprof      bool
		NATSConfig           string `yaml:"nats-config"`
		HTTPPasswordFile     string `yaml:"http-password-file"`
	}
	require.NoError(s.t, yaml.Unmarshal([]byte(output), &printed))
	for _, match := range regexp.MustCompile(`(?m)^([\w-]+): .* # from the file$`).FindAllStringSubmatch(output, -1) {
		require.Contains(s.t, strings.Fields("name dir members listen peer-listen http reserve log-format nats-config http-password-file"),
			match[1], "the file has a setting that these nodes would not get")
	}
	password := strings.TrimSpace(readText(s.t, printed.HTTPPasswordFile))
	return Configure(func(c *broker.Config) {
		c.Partitions, c.Replicas, c.Prefix = printed.Partitions, min(printed.Replicas, len(c.Members)), printed.Prefix
		c.Insecure, c.Profiling, c.NATSConfig, c.HTTPPassword = printed.Insecure, printed.Pprof, printed.NATSConfig, password
	})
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
