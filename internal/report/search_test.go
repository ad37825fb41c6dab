package report

import (
	"slices"
	"strings"
	"testing"
)

func TestSearch(t *testing.T) {
	names := []string{"shop_orders_total", "shop_cart_Size", "http.server.duration", "workshops", "up"}
	for search, want := range map[string]string{
		``:                                   strings.Join(names, " "),
		`SHOP_`:                              "shop_orders_total shop_cart_Size",
		`shop_.*`:                            "shop_orders_total shop_cart_Size",
		`*_total`:                            "shop_orders_total",
		`shop_*_size`:                        "shop_cart_Size",
		`^up$|workshop`:                      "workshops up",
		`total  shop`:                        "shop_orders_total",
		`http.server`:                        "http.server.duration",
		`shop_orders_total{job="x y"}`:       "shop_orders_total",
		`shop_orders_total{job="`:            "shop_orders_total",
		`{__name__=~"shop_c.*",job="x"}`:     "shop_cart_Size",
		`{"http.server.duration"}`:           "http.server.duration",
		`sum(rate(shop_orders_total[5m]))`:   "shop_orders_total",
		`shop_(cart|orders)_(size|nothing)`:  "shop_cart_Size",
		`shop_[`:                             "",
		strings.Repeat("(", maxSearchLength): "",
	} {
		finds := Searcher(search)
		if got := strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !finds(name) }), " "); got != want {
			t.Errorf("%.40s finds %q, want %q", search, got, want)
		}
	}
}
