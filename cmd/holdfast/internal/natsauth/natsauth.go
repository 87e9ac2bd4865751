// Package natsauth turns the flags for credentials and TLS into NATS connection
// options. Secrets come from files, so that they show in no process list.
package natsauth

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/spf13/pflag"
)

// Flags holds a user's name, and the paths of the files that prove it.
type Flags struct {
	Creds, NKey                   string
	User, PasswordFile, TokenFile string
	CA, Cert, Key                 string
	TLSFirst                      bool
}

// Register adds the flags to a set.
func (f *Flags) Register(flags *pflag.FlagSet) {
	flags.StringVar(&f.Creds, "creds", "", "NATS credentials `file`, with a user JWT and its seed")
	flags.StringVar(&f.NKey, "nkey", "", "`file` with a NATS user's nkey seed")
	flags.StringVar(&f.User, "user", "", "NATS user `name`")
	flags.StringVar(&f.PasswordFile, "password-file", "", "`file` with the password of --user")
	flags.StringVar(&f.TokenFile, "token-file", "", "`file` with a NATS token")
	flags.StringVar(&f.CA, "tls-ca", "", "`file` with the authority that signed the NATS server's certificate")
	flags.StringVar(&f.Cert, "tls-cert", "", "`file` with a client certificate to show NATS")
	flags.StringVar(&f.Key, "tls-key", "", "`file` with the key of --tls-cert")
	flags.BoolVar(&f.TLSFirst, "tls-first", false, "start TLS before NATS's greeting, for a server with handshake_first")
}

// Options reads the files, and refuses those that NATS could not use. The options read
// them again each time that they connect, but for the nkey, which is also the user's name.
func (f Flags) Options() ([]nats.Option, error) {
	switch {
	case (f.Cert == "") != (f.Key == ""):
		return nil, errors.New("--tls-cert and --tls-key go together; give both")
	case (f.User == "") != (f.PasswordFile == ""):
		return nil, errors.New("--user and --password-file go together; give both")
	}
	var options []nats.Option
	for _, source := range []struct {
		flag, path string
		option     func() (nats.Option, error)
	}{
		{"--creds", f.Creds, func() (nats.Option, error) { return nats.UserCredentials(f.Creds), nil }},
		{"--nkey", f.NKey, func() (nats.Option, error) { return nkeyOption(f.NKey) }},
		{"--password-file", f.PasswordFile, func() (nats.Option, error) {
			password, err := followSecret(f.PasswordFile)
			return nats.UserInfoHandler(func() (string, string) { return f.User, password() }), err
		}},
		{"--token-file", f.TokenFile, func() (nats.Option, error) {
			token, err := followSecret(f.TokenFile)
			return nats.TokenHandler(token), err
		}},
		{"--tls-ca", f.CA, func() (nats.Option, error) { return nats.RootCAs(f.CA), nil }},
		{"--tls-cert", f.Cert, func() (nats.Option, error) { return nats.ClientCert(f.Cert, f.Key), nil }},
	} {
		if source.path == "" {
			continue
		}
		option, err := source.option()
		if err == nil {
			err = option(&nats.Options{})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.flag, err)
		}
		options = append(options, option)
	}
	if f.TLSFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	return options, nil
}

// nkeyOption keeps the key, so that a file that is replaced cannot part it from its public half.
func nkeyOption(path string) (nats.Option, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, err
	}
	public, err := key.PublicKey()
	return nats.Nkey(public, key.Sign), err
}

// followSecret returns a function that reads the file afresh. While the file is unusable,
// as it may be halfway through a change, that gives the last secret that it held.
func followSecret(path string) (func() string, error) {
	first, err := ReadSecret(path)
	var last atomic.Pointer[string]
	last.Store(&first)
	return func() string {
		if secret, err := ReadSecret(path); err == nil {
			last.Store(&secret)
		}
		return *last.Load()
	}, err
}

const maxSecret = 4 << 10

// ReadSecret returns a file's text, without the byte-order mark and line ending
// that an editor may have added.
func ReadSecret(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSecret+1))
	err = errors.Join(err, file.Close())
	if err != nil {
		return "", err
	}
	secret := strings.Trim(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	if strings.TrimSpace(secret) == "" || len(data) > maxSecret || strings.ContainsAny(secret, "\r\n\x00") {
		return "", fmt.Errorf("%s must hold the secret alone, as one line of UTF-8 text under %d bytes", path, maxSecret)
	}
	return secret, nil
}
