// Command slowserver serves a folder on loopback as a distant object store would: each
// request waits, and each connection has a top speed. It prints its address, and
// answers /sent with the bytes of files that it has sent. With -proxy, it stands before another server instead.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// burst is what a connection sends between two looks at the clock.
const burst = 128 << 10

var (
	latency = flag.Duration("latency", 0, "the wait before each answer")
	speed   = flag.Float64("speed", 0, "bytes a second on each connection; 0 is no limit")
	proxy   = flag.Bool("proxy", false, "take the URL of a server instead of a folder")
	sent    atomic.Int64
)

// pace waits until a connection that began at start may have carried total bytes.
func pace(start time.Time, total int64) {
	if *speed > 0 {
		time.Sleep(time.Until(start.Add(time.Duration(float64(total) / *speed * float64(time.Second)))))
	}
}

type paced struct{ http.ResponseWriter }

// ReadFrom takes the body of a file. Passing it on lets the kernel send it without a copy.
func (w paced) ReadFrom(body io.Reader) (total int64, err error) {
	rest := body.(*io.LimitedReader)
	for start := time.Now(); total < rest.N && err == nil; {
		n := rest.N - total
		if *speed > 0 {
			n = min(n, burst)
			pace(start, total+n)
		}
		n, err = io.CopyN(w.ResponseWriter, rest.R, n)
		total += n
		sent.Add(n)
	}
	return total, err
}

func main() {
	flag.Parse()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	files := http.FileServer(http.Dir(flag.Arg(0)))
	http.HandleFunc("/sent", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, sent.Load()) })
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(*latency)
		if !strings.HasSuffix(r.URL.Path, "/") {
			w = paced{w}
		}
		files.ServeHTTP(w, r)
	})
	if *proxy {
		if handler, err = proxyTo(flag.Arg(0)); err != nil {
			log.Fatal(err)
		}
	}
	http.Handle("/", handler)
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
