// requires: i18next@27.2.17
import i18next from "i18next";

await i18next.init({
  fallbackLng: "en",
  resources: {
    en: { translation: { items_one: "{{count}} item", items_other: "{{count}} items" } },
    de: { translation: { total: "Summe: {{total, currency(EUR)}}" } },
  },
});

export const handler = async () => {
  const english = i18next.getFixedT("en");
  const german = i18next.getFixedT("de");
  return {
    same: [
      english("items", { count: 1 }),
      german("items", { count: 2 }),
      german("total", { total: 1470.5 }),
    ],
  };
};
