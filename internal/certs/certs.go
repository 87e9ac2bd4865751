// Package certs says when a node's TLS certificates expire, and what is wrong with them.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// Use says what a certificate is for. It is the value of a metric's label.
type Use string

// The uses.
const (
	Clients          Use = "clients"
	ClientsAuthority Use = "clients_authority"
	Peers            Use = "peers"
	PeersAuthority   Use = "peers_authority"
	NATS             Use = "nats"
	NATSAuthority    Use = "nats_authority"
)

var descriptions = map[Use]string{
	Clients: "the certificate for clients", ClientsAuthority: "the authority of clients",
	Peers: "the certificate for peers", PeersAuthority: "the authority of peers",
	NATS: "the certificate for NATS", NATSAuthority: "the authority of NATS",
}

// A certificate expires soon in the last quarter of its life, but no earlier than this before its end.
const longestWarning = 30 * 24 * time.Hour

// Certificate is one that a node shows or trusts.
type Certificate struct {
	Use Use
	// File is empty if it is not known.
	File                string
	Subject             string
	NotBefore, NotAfter time.Time
	// Mismatch says why the other side is likely to refuse it whatever the date, or is nil.
	Mismatch error
}

func describe(use Use, file string, c *x509.Certificate) Certificate {
	return Certificate{Use: use, File: file, Subject: c.Subject.String(), NotBefore: c.NotBefore, NotAfter: c.NotAfter}
}

func (c Certificate) String() string {
	if c.File == "" {
		return fmt.Sprintf("%s (%q)", descriptions[c.Use], c.Subject)
	}
	return fmt.Sprintf("%s (%q in %s)", descriptions[c.Use], c.Subject, c.File)
}

// DateError is a certificate that has expired, or is not valid yet.
type DateError struct {
	Certificate Certificate
	Early       bool
}

func (e DateError) Error() string {
	if e.Early {
		return fmt.Sprintf("%s is not valid until %s; check this machine's clock", e.Certificate, date(e.Certificate.NotBefore))
	}
	return fmt.Sprintf("%s expired on %s; renew it", e.Certificate, date(e.Certificate.NotAfter))
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// List is some certificates.
type List []Certificate

// Invalid returns a DateError for each certificate that is not valid now.
func (l List) Invalid(now time.Time) (errs []error) {
	for _, c := range l {
		if early := now.Before(c.NotBefore); early || now.After(c.NotAfter) {
			errs = append(errs, DateError{c, early})
		}
	}
	return errs
}

// Expiring names the certificates that are valid now, and soon will not be.
func (l List) Expiring(now time.Time) (errs []error) {
	for _, c := range l {
		if left := c.NotAfter.Sub(now); left >= 0 && left < min(longestWarning, c.NotAfter.Sub(c.NotBefore)/4) {
			errs = append(errs, fmt.Errorf("%s expires soon, on %s; renew it", c, date(c.NotAfter)))
		}
	}
	return errs
}

// Mismatched names the certificates that have a Mismatch.
func (l List) Mismatched() (errs []error) {
	for _, c := range l {
		if c.Mismatch != nil {
			errs = append(errs, fmt.Errorf("%s %w", c, c.Mismatch))
		}
	}
	return errs
}

// Expiries returns the earliest expiry for each use.
func (l List) Expiries() map[Use]time.Time {
	earliest := map[Use]time.Time{}
	for _, c := range l {
		if other, seen := earliest[c.Use]; !seen || c.NotAfter.Before(other) {
			earliest[c.Use] = c.NotAfter
		}
	}
	return earliest
}

// Chain is a certificate, followed by the intermediate ones that are shown with it.
type Chain []*x509.Certificate

// ChainOf leaves out what cannot be parsed, which the other side would report.
func ChainOf(pair tls.Certificate) (chain Chain) {
	for _, der := range pair.Certificate {
		if c, err := x509.ParseCertificate(der); err == nil {
			chain = append(chain, c)
		}
	}
	return chain
}

// ReadChain returns the certificates in a file, of which there is at least one.
func ReadChain(file string) (chain Chain, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil {
			chain = append(chain, c)
		}
	}
	if len(chain) == 0 {
		return nil, errors.New(file + " holds no certificate")
	}
	return chain, nil
}

// Describe lists the whole chain, since it works only while every part is valid.
func (chain Chain) Describe(use Use, file string) (list List) {
	for _, c := range chain {
		list = append(list, describe(use, file, c))
	}
	return list
}

// Authority returns the certificate that matters in a file of authorities. While one replaces
// another the file holds both, so that is the one that signed the chain, if any did. Among several
// it is the last to expire, of those whose validity has begun.
func Authority(use Use, file string, chain Chain, now time.Time) (Certificate, error) {
	all, err := ReadChain(file)
	if err != nil {
		return Certificate{}, err
	}
	all = prefer(all, func(authority *x509.Certificate) bool {
		return slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return c.CheckSignatureFrom(authority) == nil })
	})
	all = prefer(all, func(authority *x509.Certificate) bool { return !now.Before(authority.NotBefore) })
	return describe(use, file, slices.MaxFunc(all, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })), nil
}

// prefer returns those that are wanted, or all if none is.
func prefer(all []*x509.Certificate, wanted func(*x509.Certificate) bool) []*x509.Certificate {
	if some := slices.DeleteFunc(slices.Clone(all), func(c *x509.Certificate) bool { return !wanted(c) }); len(some) > 0 {
		return some
	}
	return all
}

// MismatchAsPeer says why a peer that trusts the same authorities would refuse the chain of the
// node at host. It leaves dates to Invalid.
func (chain Chain) MismatchAsPeer(host string, authorities *x509.CertPool) error {
	if chain[0].VerifyHostname(host) != nil {
		return fmt.Errorf("does not name %s, at which peers dial this node", host)
	}
	options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		_, err := chain[0].Verify(options)
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
			return errors.New("is not signed by a valid authority in the cluster block's ca_file")
		}
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
			return errors.New("must allow both serverAuth and clientAuth, since peers dial each other")
		}
	}
	return nil
}
