// Package rpc carries requests to a partition's primary, and runs each at most once,
// over a transport that may lose, repeat or reorder messages.
//
// # Sessions
//
// A [Client] opens one session with the primary of each lease, and the [Server] gives
// it a random token. A request runs only under a token that the server remembers. So the
// server may forget a session, or restart, and a late copy of a request never runs again.
//
// # Tags
//
// A session has a fixed number of tags, and each carries one request at a time, with a
// rising sequence number. The server remembers only each tag's latest number and its
// answer. That is enough to recognise every repeat, in bounded memory. A refusal is
// remembered like any other answer, so a repeat of a refused request does not run either.
//
// # Lost messages
//
// A client that waits sends small polls. A payload is sent again only when a message
// that was sent after it has arrived without it, so a slow link carries it once.
//
//	client          server
//	open      ──▶
//	          ◀──   opened     with the token, or with none if it is not the primary
//	request   ──▶
//	poll      ──▶
//	          ◀──   missing    the request did not arrive, so the client sends it again
//	          ◀──   answer
//	poll      ──▶
//	          ◀──   answered   the answer went before this, so it was lost
//	resend    ──▶
//	          ◀──   answer
//	done      ──▶              the server frees the answer, or cancels the request
package rpc
