#include "daemon/service/metrics_server.h"

#include <utility>  // Asio 1.74 uses it without including it.

#include <deque>
#include <thread>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>

namespace ebbkeep {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

/// One more closes the oldest. A scrape is answered within moments, so the oldest is a client that has stalled.
constexpr std::size_t most_clients = 64;
constexpr auto client_patience = 30s;

Tcp::endpoint endpoint_of(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  return {asio::ip::make_address(host), static_cast<std::uint16_t>(std::stoi(address.substr(colon + 1)))};
}

}  // namespace

class MetricsServer::Listener {
 public:
  Listener(const std::string& address, std::function<std::string()> body)
      : body_(std::move(body)), acceptor_(loop_, endpoint_of(address)) {
    accept();
    thread_ = std::jthread([this](const std::stop_token& closing) {
      const std::stop_callback stop(closing, [this] { loop_.stop(); });
      loop_.run();
    });
  }

 private:
  /// One request and its answer. The connection closes when the last handler lets go of it.
  struct Client {
    explicit Client(Tcp::socket socket) : stream(std::move(socket)) {}

    boost::beast::tcp_stream stream;
    boost::beast::flat_buffer buffer;
    http::request<http::empty_body> request;
    http::response<http::string_body> response;
  };

  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      if (!error) serve(std::make_shared<Client>(std::move(socket)));
      // Without a pause, a lack of descriptors would make this a busy loop.
      pause_.expires_after(error ? 100ms : 0ms);
      pause_.async_wait([this](const ErrorCode&) { accept(); });
    });
  }

  void serve(const std::shared_ptr<Client>& client) {
    std::erase_if(clients_, [](const std::weak_ptr<Client>& each) { return each.expired(); });
    if (clients_.size() == most_clients) {
      clients_.front().lock()->stream.close();
      clients_.pop_front();
    }
    clients_.push_back(client);
    client->stream.expires_after(client_patience);
    http::async_read(client->stream, client->buffer, client->request,
                     [this, client](const ErrorCode& error, std::size_t) {
                       if (error) return;
                       answer(client->request, client->response);
                       http::async_write(client->stream, client->response, [client](const ErrorCode&, std::size_t) {});
                     });
  }

  void answer(const http::request<http::empty_body>& request, http::response<http::string_body>& response) const {
    const bool found = request.target().substr(0, request.target().find('?')) == "/metrics";
    response.result(found ? http::status::ok : http::status::not_found);
    response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    response.keep_alive(false);
    response.body() = found ? body_() : "The metrics are at /metrics.\n";
    response.prepare_payload();
    if (request.method() == http::verb::head) response.body().clear();
  }

  std::function<std::string()> body_;
  asio::io_context loop_{1};
  Tcp::acceptor acceptor_;
  asio::steady_timer pause_{loop_};
  std::deque<std::weak_ptr<Client>> clients_;
  std::jthread thread_;
};

MetricsServer::MetricsServer(std::string address, std::function<std::string()> body)
    : address_(std::move(address)), listener_(std::make_unique<Listener>(address_, std::move(body))) {}

MetricsServer::~MetricsServer() = default;

}  // namespace ebbkeep
