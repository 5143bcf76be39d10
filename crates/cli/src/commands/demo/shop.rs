//! A small shop in SQLite, the same every time.

use std::path::Path;

use fastrand::Rng;
use jiff::{ToSpan, civil::datetime};
use rusqlite::{Connection, Result};

const SEED: u64 = 7;
const CUSTOMERS: u32 = 500;
const ORDERS: u32 = 5000;
const MINUTES_BETWEEN_ORDERS: u32 = 105;

const COUNTRIES: [&str; 8] = ["BR", "CA", "DE", "FR", "GB", "IN", "JP", "US"];
const PAYMENT_METHODS: [&str; 4] = ["card", "card", "transfer", "voucher"];
/// Name, category and price in cents.
const PRODUCTS: [(&str, &str, u32); 12] = [
    ("Espresso beans, 1 kg", "coffee", 2450),
    ("Filter blend, 500 g", "coffee", 1190),
    ("Decaf, 250 g", "coffee", 740),
    ("Sencha, 100 g", "tea", 980),
    ("Assam, 250 g", "tea", 850),
    ("Rooibos, 200 g", "tea", 620),
    ("Hand grinder", "equipment", 6900),
    ("Gooseneck kettle", "equipment", 5450),
    ("Pour-over cone", "equipment", 1800),
    ("Stoneware mug", "tableware", 1400),
    ("Glass teapot", "tableware", 3200),
    ("Paper filters, 100", "supplies", 450),
];

const TABLES: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT NOT NULL, country TEXT NOT NULL, newsletter BOOLEAN NOT NULL);
    CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, category TEXT NOT NULL, price_cents INTEGER NOT NULL);
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customers, placed_at DATETIME NOT NULL,
        status TEXT NOT NULL
    );
    CREATE TABLE order_items (
        order_id INTEGER NOT NULL REFERENCES orders, line INTEGER NOT NULL, product_id INTEGER NOT NULL REFERENCES products,
        quantity INTEGER NOT NULL, price_cents INTEGER NOT NULL, PRIMARY KEY (order_id, line)
    );
    CREATE TABLE payments (
        id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders, method TEXT NOT NULL,
        amount_cents INTEGER NOT NULL, card_last_digits TEXT
    );";

pub fn generate(path: &Path) -> Result<()> {
    let mut connection = Connection::open(path)?;
    let shop = connection.transaction()?;
    shop.execute_batch(TABLES)?;
    let mut random = Rng::with_seed(SEED);
    for product in PRODUCTS {
        shop.execute("INSERT INTO products VALUES (NULL, ?, ?, ?)", product)?;
    }
    for id in 1..=CUSTOMERS {
        let customer = (id, format!("customer{id}@example.com"), random.choice(COUNTRIES), random.bool());
        shop.prepare_cached("INSERT INTO customers VALUES (?, ?, ?, ?)")?.execute(customer)?;
    }
    (1..=ORDERS).try_for_each(|id| add_order(&shop, id, &mut random))?;
    shop.commit()
}

fn add_order(shop: &Connection, id: u32, random: &mut Rng) -> Result<()> {
    let minutes = i64::from(id * MINUTES_BETWEEN_ORDERS - random.u32(..MINUTES_BETWEEN_ORDERS));
    let placed_at = datetime(2025, 1, 1, 0, 0, 0, 0).saturating_add(minutes.minutes()).strftime("%F %T").to_string();
    let is_paid = random.u8(..20) > 0;
    let order = (id, random.u32(1..=CUSTOMERS), placed_at, if is_paid { "shipped" } else { "cancelled" });
    shop.prepare_cached("INSERT INTO orders VALUES (?, ?, ?, ?)")?.execute(order)?;

    let mut total = 0;
    for line in 1..=random.u8(1..=4) {
        let (product, quantity) = (random.u8(..PRODUCTS.len() as u8), random.u32(1..=3));
        let price = PRODUCTS[usize::from(product)].2;
        total += price * quantity;
        shop.prepare_cached("INSERT INTO order_items VALUES (?, ?, ?, ?, ?)")?.execute((
            id,
            line,
            product + 1,
            quantity,
            price,
        ))?;
    }
    if is_paid {
        let method = random.choice(PAYMENT_METHODS);
        let digits = (method == Some("card")).then(|| format!("{:04}", random.u16(..10_000)));
        shop.prepare_cached("INSERT INTO payments VALUES (NULL, ?, ?, ?, ?)")?.execute((id, method, total, digits))?;
    }
    Ok(())
}
