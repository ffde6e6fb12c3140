package ui

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"pg_relay/pg/monitor"
)

// The trusted-types rules make the browser refuse to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard keeps other sites, and people without the token, away from the API.
type guard struct {
	token   string
	hosts   []string
	origins http.CrossOriginProtection
}

func newGuard(config Config) *guard {
	g := &guard{token: config.Token, hosts: []string{"localhost"}}
	for _, host := range config.Hosts {
		// People paste whole URLs.
		if parsed, err := url.Parse(strings.TrimSpace(host)); err == nil && parsed.Host != "" {
			host = parsed.Host
		}
		g.hosts = append(g.hosts, hostName(host))
	}
	return g
}

// hostName drops the port, which a tunnel or a container changes.
func hostName(host string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: strings.TrimSpace(host)}).Hostname(), "."))
}

// site refuses unknown host names, by which another site could pass for this one through its own DNS.
func (g *guard) site(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		name := hostName(r.Host)
		ip := net.ParseIP(name)
		local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		if known := name != "" && slices.Contains(g.hosts, name) || ip.IsLoopback() || local != nil && local.IP.Equal(ip); !known {
			http.Error(w, fmt.Sprintf("Unknown host %q. If that is this dashboard's name, give it to --allow-host.", name), http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *guard) api(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The check lets reads through, and other sites have no business with those either.
		asWrite := *r
		asWrite.Method = http.MethodPost
		switch {
		case g.origins.Check(&asWrite) != nil:
			reply(w, http.StatusForbidden, &monitor.Error{Kind: monitor.Denied, Message: "the request comes from another site",
				Hint: "Open the dashboard at its own address. A proxy must pass the Host header on."})
		case !g.admits(r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			reply(w, http.StatusUnauthorized, &monitor.Error{Kind: "token", Message: "the token is missing or wrong",
				Hint: "Give the value of PG_RELAY_UI_TOKEN."})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g *guard) admits(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(g.token))
	return g.token == "" || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
}
