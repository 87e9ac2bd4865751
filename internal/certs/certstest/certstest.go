// Package certstest makes certificates for tests.
package certstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Pair is a certificate and its key, and the files that hold them.
type Pair struct {
	CertFile, KeyFile string
	Certificate       *x509.Certificate

	t   testing.TB
	key *ecdsa.PrivateKey
}

// Change alters a certificate before it is signed.
type Change func(*x509.Certificate)

// Valid sets a certificate's dates, counted from now. The default is an hour ago to a day ahead.
func Valid(from, until time.Duration) Change {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(until) }
}

// NewAuthority writes name.pem and name.key in dir.
func NewAuthority(t testing.TB, dir, name string, changes ...Change) Pair {
	return Pair{t: t}.sign(dir, name, &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign}, changes)
}

// Issue writes name.pem and name.key beside the authority's files, for a server or a client at 127.0.0.1.
func (p Pair) Issue(name string, changes ...Change) Pair {
	return p.sign(filepath.Dir(p.CertFile), name, &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, changes)
}

func (p Pair) sign(dir, name string, template *x509.Certificate, changes []Change) Pair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(p.t, err)
	template.Subject, template.BasicConstraintsValid = pkix.Name{CommonName: name}, true
	Valid(-time.Hour, 24*time.Hour)(template)
	for _, change := range changes {
		change(template)
	}
	if p.key == nil {
		p.Certificate, p.key = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, p.Certificate, key.Public(), p.key)
	require.NoError(p.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(p.t, err)

	made := Pair{CertFile: filepath.Join(dir, name+".pem"), KeyFile: filepath.Join(dir, name+".key"), t: p.t, key: key}
	made.Certificate, err = x509.ParseCertificate(der)
	require.NoError(p.t, err)
	require.NoError(p.t, os.WriteFile(made.CertFile, made.PEM(), 0o600))
	require.NoError(p.t, os.WriteFile(made.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return made
}

// PEM is the certificate as a file holds it.
func (p Pair) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate.Raw})
}
